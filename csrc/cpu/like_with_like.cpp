#include <map>

#include "adaptation.h"
#include "cpu/activations.h"
#include "cpu/tables.h"

ASH_BEGIN_ISA

namespace {

// The rows' weighted mean. Returns their variance, summed over the columns.
template <class A>
A moments(const Matrix& x, const A* weights, std::vector<A>& mean) {
  const A total = std::accumulate(weights, weights + x.rows, 0.0);
  std::vector<A> centred(x.columns);
  mean.assign(x.columns, 0);
  if (!(total > 0)) return 0;
  for (int64_t i = 0; i < x.rows; ++i) {
    add_scaled(mean.data(), weights[i] / total, x.line<A>(i), x.columns);
  }
  double variance = 0;
  for (int64_t i = 0; i < x.rows; ++i) {
    const auto less = [](auto value, auto centre) { return value - centre; };
    transform(centred.data(), x.columns, less, x.line<A>(i), mean.data());
    variance += weights[i] / total * dot(centred.data(), centred.data(), x.columns);
  }
  return variance;
}

// The squared distance from every row of x to each of the chosen ones.
template <class A>
void measure(const Table<A>& x, const std::vector<int64_t>& chosen, const Table<A>& distances) {
  const int64_t count = chosen.size();
  const Table<A> others(count, x.columns);
  std::vector<A> squares(count);
  for (int64_t j = 0; j < count; ++j) {
    std::copy_n(x[chosen[j]], x.columns, others[j]);
    squares[j] = dot(others[j], others[j], x.columns);
  }
  multiply({{distances, {{x, others.flipped()}}}}, kDType<A>);
  for (int64_t i = 0; i < x.rows; ++i) {
    const A own = dot(x[i], x[i], x.columns);
    const auto expand = [&](auto product, auto square) { return square - 2 * product + own; };
    transform(distances[i], count, expand, distances[i], squares.data());
  }
}

template <class A>
void guess_classes(const LikeWithLike& p) {
  const auto is_known = [&](int64_t i) { return p.classes[i] >= 0 && p.domain[i] >= 0; };
  const auto examples = spread_over(p.rows, p.most_compared, is_known);
  if (examples.empty() || *std::min_element(p.classes, p.classes + p.rows) >= 0) return;
  const Table<A> x(p.rows, p.dim), distances(p.rows, examples.size());
  std::vector<A> mean(p.dim);
  for (const int64_t i : examples) {
    add_scaled(mean.data(), A(1) / examples.size(), p.x.line<A>(i), p.dim);
  }
  for (int64_t i = 0; i < p.rows; ++i) {
    transform(x[i], p.dim, [](auto v, auto m) { return v - m; }, p.x.line<A>(i), mean.data());
  }
  measure(x, examples, distances);
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.classes[i] >= 0) continue;
    const int64_t nearest = std::min_element(distances[i], distances[i + 1]) - distances[i];
    p.classes[i] = p.classes[examples[nearest]];
  }
}

// Solves L basis = sketch, where L is Cholesky's factor of the sketch's Gram matrix with a ridge.
template <class A>
void find_basis(const LikeWithLike& p) {
  const Table<A> root(p.rank, p.rank);
  multiply({{root, {{p.sketch, p.sketch.flipped()}}}}, p.wide);
  A trace = 0;
  for (int64_t i = 0; i < p.rank; ++i) trace += root[i][i];
  for (int64_t i = 0; i < p.rank; ++i) {
    A* row = p.basis.line<A>(i);
    std::copy_n(p.sketch.line<A>(i), p.dim, row);
    for (int64_t j = 0; j < i; ++j) {
      root[i][j] = (root[i][j] - dot(root[i], root[j], j)) / root[j][j];
      add_scaled(row, -root[i][j], p.basis.line<A>(j), p.dim);
    }
    const A ridge = A(0.01) * trace / p.rank + A(1e-12);
    root[i][i] = std::sqrt(root[i][i] + ridge - dot(root[i], root[i], i));
    transform(row, p.dim, [&](auto value) { return value / root[i][i]; }, row);
  }
}

// Overwrites `read`.
template <class A>
void vote(const LikeWithLike& p, const Table<A>& read, A* weights) {
  const bool* unlabelled = p.roles + 2 * p.domains;
  const auto is_voter = [&](int64_t i) { return p.domain[i] >= 0 && unlabelled[p.domain[i]]; };
  const auto voters = spread_over(p.rows, p.most_compared, is_voter);
  const int64_t count = voters.size();
  double electorate = 0, polled = 0;
  for (int64_t i = 0; i < p.rows; ++i) electorate += is_voter(i) ? weights[i] : 0;
  for (const int64_t i : voters) polled += weights[i];
  if (!(polled > 0)) return;

  std::vector<A> mean, ballots(p.domains * count);
  const A scale = 1 / std::sqrt(A(p.temperature) * moments(read, weights, mean) + A(1e-30));
  for (int64_t i = 0; i < p.rows; ++i) {
    const auto standard = [&](auto value, auto centre) { return (value - centre) * scale; };
    transform(read[i], p.rank, standard, read[i], mean.data());
  }
  const Table<A> liking(p.rows, count);
  measure(read, voters, liking);
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.domain[i] < 0) continue;
    const auto like = [&](auto d) { return weights[i] * exp(clamp(-relu(d), 60)); };
    transform(liking[i], count, like, liking[i]);
    add_scaled(&ballots[p.domain[i] * count], A(1), liking[i], count);
  }
  for (int64_t d = 0; d < p.domains; ++d) {
    for (int64_t j = 0; j < count; ++j) {
      A& ballot = ballots[d * count + j];
      ballot =
          p.domain[voters[j]] == d ? 0 : weights[voters[j]] / polled / std::max(ballot, A(1e-30));
    }
  }
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.domain[i] < 0) continue;
    const A votes = dot(liking[i], &ballots[p.domain[i] * count], count);
    weights[i] = votes * electorate + (is_voter(i) ? weights[i] : 0);
  }
}

template <class A>
void spare_the_task(const LikeWithLike& p, A* weights) {
  find_basis<A>(p);
  const Table<A> read(p.rows, p.rank);
  multiply({{read, {{p.x, p.basis.flipped()}}}}, p.wide);
  multiply({{p.out, {{read, p.basis}}}}, p.wide);
  A* out = p.out.line<A>(0);
  transform(out, p.rows * p.dim, [](auto x, auto part) { return x - part; }, p.x.line<A>(0), out);
  const bool *labelled = p.roles + p.domains, *unlabelled = labelled + p.domains;
  const bool any_unlabelled = std::count(unlabelled, unlabelled + p.domains, true);
  for (int64_t i = 0; i < p.rows; ++i) {
    static_cast<A*>(p.moving)[i] = !(any_unlabelled && p.domain[i] >= 0 && labelled[p.domain[i]]);
  }
  if (!p.classes) vote(p, read, weights);
}

template <class A>
void within_classes(const LikeWithLike& p, A* weights) {
  std::vector<A> mean, code(p.dim);
  const A spread = std::sqrt(moments(p.out, weights, mean) / p.dim);
  std::vector<double> totals(p.domains), shares(p.domains);
  std::map<int64_t, std::vector<int64_t>> groups;
  for (int64_t i = 0; i < p.rows; ++i) {
    groups[p.classes[i]].push_back(i);
    if (p.domain[i] >= 0) totals[p.domain[i]] += weights[i];
  }
  for (const auto& [label, rows] : groups) {
    std::fill(shares.begin(), shares.end(), 0);
    for (const int64_t i : rows) {
      if (weights[i] > 0) shares[p.domain[i]] += weights[i] / totals[p.domain[i]];
    }
    double holders = 0, inverses = 0;
    for (const double share : shares) {
      if (share > 0) holders += 1, inverses += 1 / share;
    }
    for (int64_t j = 0; j < p.dim; ++j) code[j] = class_code<A>(label, j);
    for (const int64_t i : rows) {
      if (weights[i] > 0) weights[i] *= holders > 1 ? holders / inverses / shares[p.domain[i]] : 0;
      if (p.apart) add_scaled(p.out.line<A>(i), spread, code.data(), p.dim);
    }
  }
}

template <class A>
void prepare(const LikeWithLike& p) {
  A* weights = static_cast<A*>(p.weights);
  for (int64_t i = 0; i < p.rows; ++i) weights[i] *= p.domain[i] >= 0;
  if (p.classes) guess_classes<A>(p);
  if (p.sketch.data) {
    spare_the_task(p, weights);
  } else {
    std::copy_n(p.x.line<A>(0), p.rows * p.dim, p.out.line<A>(0));
  }
  if (p.classes) within_classes(p, weights);
}

}  // namespace

void run(const LikeWithLike& p) {
  dispatch_wide(p, [&](auto element) { prepare<decltype(element)>(p); });
}

ASH_END_ISA
