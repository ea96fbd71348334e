#include "cuda/programs.cuh"

namespace ash::cuda {

namespace {

// Copies the chosen rows of x into `to`; or as many as fit, evenly spaced. Returns each copy's
// place in x, which is -1 where the rows ran out.
template <class A, class Chosen>
Strided<int64_t> spread_over(Stream stream, Strided<A> x, Strided<A> to, Chosen is_chosen) {
  const auto places = scratch<int64_t>(stream, to.rows);
  for_each(stream, to.rows, [=] ASH_DEVICE(int64_t slot, Warp warp) {
    const int64_t place = warp.spread_over(x.rows, to.rows, slot, is_chosen);
    if (!warp.lane) places(slot, 0) = place;
    warp.each(x.columns, [&](int64_t j) { to(slot, j) = place < 0 ? 0 : x(place, j); });
  });
  return places;
}

// Each column's variance, by the rows' weights.
template <class A>
Strided<A> variances(const LikeWithLike& p, Strided<A> x, Stream stream) {
  const auto found = scratch<A>(stream, x.columns);
  for_each(stream, x.columns, [=] ASH_DEVICE(int64_t j, Warp warp) {
    const A* weights = static_cast<const A*>(p.weights);
    const Moments<A> own(warp, x, j, [&](int64_t i) { return p.domain[i] < 0 ? 0 : weights[i]; });
    if (!warp.lane) found(j, 0) = own.variance;
  });
  return found;
}

template <class A>
void guess_classes(const LikeWithLike& p, Stream stream) {
  const auto x = strided<A>(p.x);
  const auto examples = scratch<A>(stream, std::min(p.rows, p.most_compared), p.dim);
  const auto places = spread_over(stream, x, examples, [=] ASH_DEVICE(int64_t i) {
    return p.classes[i] >= 0 && p.domain[i] >= 0;
  });
  const auto distances = scratch<A>(stream, p.rows, examples.rows);
  for_pairs<kSquaredDistance>(stream, x, examples, Store<A>{distances});
  for_each(stream, p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    if (p.classes[i] >= 0 || places(0, 0) < 0) return;
    const int64_t nearest = warp.argmax(
        places.rows, [&](int64_t j) { return places(j, 0) < 0 ? A(-INFINITY) : -distances(i, j); });
    if (!warp.lane) p.classes[i] = p.classes[places(nearest, 0)];
  });
}

// Solves L basis = sketch, where L is Cholesky's factor of the sketch's Gram matrix with a ridge.
template <class A>
void find_basis(const LikeWithLike& p, Stream stream) {
  const auto sketch = strided<A>(p.sketch), basis = strided<A>(p.basis);
  const auto root = scratch<A>(stream, p.rank, p.rank);
  const int64_t rank = p.rank, dim = p.dim;
  multiply(stream, sketch, sketch, root);
  for_each(stream, 1, [=] ASH_DEVICE(int64_t, Warp warp) {
    const A ridge = A(0.01) * warp.sum(rank, [&](int64_t i) { return root(i, i); }) / rank;
    for (int64_t j = 0; j < rank; ++j) {
      const auto rest = [&](int64_t i) {
        A value = root(i, j);
        for (int64_t k = 0; k < j; ++k) value -= root(i, k) * root(j, k);
        return value;
      };
      const A pivot = sqrt(rest(j) + ridge + A(1e-12));
      __syncwarp();
      warp.each(rank - j, [&](int64_t i) { root(j + i, j) = i ? rest(j + i) / pivot : pivot; });
      __syncwarp();
    }
  });
  for_each(stream, ceil_div(dim, kWarp), [=] ASH_DEVICE(int64_t group, Warp warp) {
    const int64_t j = group * kWarp + warp.lane;
    for (int64_t i = 0; j < dim && i < rank; ++i) {
      A value = sketch(i, j);
      for (int64_t k = 0; k < i; ++k) value -= root(i, k) * basis(k, j);
      basis(i, j) = value / root(i, i);
    }
  });
}

template <class A>
void vote(const LikeWithLike& p, Strided<A> read, Stream stream) {
  A* const weights = static_cast<A*>(p.weights);
  const auto is_voter = [=] ASH_DEVICE(int64_t i) {
    return p.domain[i] >= 0 && p.roles[2 * p.domains + p.domain[i]];
  };
  const auto voters = scratch<A>(stream, std::min(p.rows, p.most_compared), p.rank);
  const auto places = spread_over(stream, read, voters, is_voter);
  const auto spread = variances(p, read, stream);
  const int64_t count = voters.rows;
  const auto liking = scratch<A>(stream, p.rows, count);
  for_pairs<kSquaredDistance>(stream, read, voters, [=] ASH_DEVICE(int64_t i, int64_t j, A square) {
    A variance = 0;
    for (int64_t k = 0; k < p.rank; ++k) variance += spread(k, 0);
    square /= A(p.temperature) * variance + A(1e-30);
    liking(i, j) = p.domain[i] < 0 ? 0 : weights[i] * exp(square > 60 ? A(-60) : -square);
  });
  const auto ballots = scratch<A>(stream, p.domains, count), turnout = scratch<A>(stream, 1);
  for_each(stream, p.domains * count, [=] ASH_DEVICE(int64_t item, Warp warp) {
    const int64_t d = item / count, j = item % count, voter = places(j, 0);
    const A polled =
        warp.sum(count, [&](int64_t k) { return places(k, 0) < 0 ? 0 : weights[places(k, 0)]; });
    const A all = warp.sum(p.rows, [&](int64_t i) { return is_voter(i) ? weights[i] : 0; });
    const A total =
        warp.sum(p.rows, [&](int64_t i) { return p.domain[i] == d ? liking(i, j) : 0; });
    if (warp.lane) return;
    const bool counts = voter >= 0 && p.domain[voter] != d && polled > 0;
    ballots(d, j) = counts ? weights[voter] / polled / (total > A(1e-30) ? total : A(1e-30)) : 0;
    if (item == 0) turnout(0, 0) = polled > 0 ? all : 0;
  });
  for_each(stream, p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const int64_t d = p.domain[i];
    const A votes =
        warp.sum(d < 0 ? 0 : count, [&](int64_t j) { return liking(i, j) * ballots(d, j); });
    if (warp.lane || !(d < 0 || turnout(0, 0) > 0)) return;
    weights[i] = votes * turnout(0, 0) + (is_voter(i) ? weights[i] : 0);
  });
}

template <class A>
void spare_the_task(const LikeWithLike& p, Stream stream) {
  find_basis<A>(p, stream);
  const auto x = strided<A>(p.x), out = strided<A>(p.out), basis = strided<A>(p.basis);
  const auto read = scratch<A>(stream, p.rows, p.rank);
  multiply(stream, x, basis, read);
  for_pairs<kDot>(stream, read, basis.flipped(), [=] ASH_DEVICE(int64_t i, int64_t j, A part) {
    out(i, j) = x(i, j) - part;
    if (j) return;
    bool any_unlabelled = false;
    for (int64_t d = 0; d < p.domains; ++d) any_unlabelled |= p.roles[2 * p.domains + d];
    const bool labelled = p.domain[i] >= 0 && p.roles[p.domains + p.domain[i]];
    static_cast<A*>(p.moving)[i] = !(any_unlabelled && labelled);
  });
  if (!p.classes) vote(p, read, stream);
}

// `x` may be the output.
template <class A>
void within_classes(const LikeWithLike& p, Strided<A> x, Stream stream) {
  A* const weights = static_cast<A*>(p.weights);
  const auto spread = variances(p, x, stream), out = strided<A>(p.out);
  const auto factors = scratch<A>(stream, p.rows);
  for_each(stream, p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    A holders = 0, inverses = 0, own = 0;
    for (int64_t d = 0; d < p.domains; ++d) {
      const auto weight = [&](int64_t k) { return p.domain[k] == d ? weights[k] : 0; };
      const A like =
          warp.sum(p.rows, [&](int64_t k) { return p.classes[k] == p.classes[i] ? weight(k) : 0; });
      if (!(like > 0)) continue;
      const A inverse = warp.sum(p.rows, weight) / like;
      holders += 1, inverses += inverse, own = d == p.domain[i] ? inverse : own;
    }
    if (!warp.lane) factors(i, 0) = holders > 1 ? holders / inverses * own : 0;
  });
  for_each(stream, p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const A size = sqrt(warp.sum(p.dim, [&](int64_t j) { return spread(j, 0); }) / p.dim);
    if (!warp.lane) weights[i] *= factors(i, 0);
    warp.each(p.dim, [&](int64_t j) {
      out(i, j) = x(i, j) + (p.apart ? size * class_code<A>(p.classes[i], j) : 0);
    });
  });
}

template <class A>
void prepare(const LikeWithLike& p, Stream stream) {
  if (p.classes) guess_classes<A>(p, stream);
  if (p.sketch.data) spare_the_task<A>(p, stream);
  if (p.classes) within_classes(p, strided<A>(p.sketch.data ? p.out : p.x), stream);
}

}  // namespace

void run(const LikeWithLike& p, Stream stream) {
  if (!p.classes && !p.sketch.data) p.given("sketch").refuse("a sketch, or classes");
  p.wide == kFloat64 ? prepare<double>(p, stream) : prepare<float>(p, stream);
}

}  // namespace ash::cuda
