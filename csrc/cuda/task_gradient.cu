#include "cuda/programs.cuh"

namespace ash::cuda {

namespace {

template <class A>
void survey(const Survey& p, Stream stream) {
  check_domains(p.domains);
  const Strided<A> member = strided<A>(p.member), coverage = strided<A>(p.coverage);
  for_each(stream, 1, [=] ASH_DEVICE(int64_t, Warp warp) {
    const int64_t K = p.domains, d = warp.lane;
    bool present = false;
    for (int64_t column = 0; column < K; ++column) {
      const A count =
          warp.sum(p.rows, [&](int64_t i) { return member(i, column) = p.domain[i] == column; });
      if (column == d) present = count > 0;
    }
    const A rows = d < K ? coverage(0, d) : 0;
    const A share = d < K ? coverage(1, d) / (rows > A(1e-3) ? rows : A(1e-3)) : 0;
    const A most = warp_max(share);
    const bool labelled = share > most / 2, unlabelled = rows > 0 && !labelled && most > 0;
    if (d < K) p.roles[d] = present, p.roles[K + d] = labelled, p.roles[2 * K + d] = unlabelled;
    const int held = warp_sum<int>(present), any_unlabelled = warp_sum<int>(unlabelled);
    const int with = warp_sum<int>(present && labelled);
    const int without = warp_sum<int>(present && unlabelled);
    if (d == 0) *p.partial = held == 1 || (any_unlabelled && !(with && without));
  });
}

template <class T>
void meet(const MeetTask& p, Stream stream) {
  using A = Accumulator<T>;
  if (p.rank > 2 * kWarp) throw std::invalid_argument("the CUDA kernel's sketch has up to 64 rows");
  const T *task = static_cast<const T*>(p.task), *sent = static_cast<const T*>(p.sent);
  const int64_t length = p.positions * p.dim;
  // For each row: the sum over its positions; and its two squared norms, and whether it has a task.
  const auto sums = scratch<A>(stream, p.rows, p.dim), rows = scratch<A>(stream, p.rows, 3);
  for_each(stream, p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const auto squared_norm = [&](const T* x) {
      return warp.sum(x ? length : 0, [&](int64_t k) {
        const A value = static_cast<A>(x[i * length + k]);
        return value * value;
      });
    };
    const A of_task = squared_norm(task), of_sent = squared_norm(sent);
    const int nonzero = warp.sum(p.dim, [&](int64_t j) {
      A sum = 0;
      for (int64_t k = j; k < length; k += p.dim) sum += static_cast<A>(task[i * length + k]);
      return int((sums(i, j) = sum) != 0);
    });
    if (!warp.lane) rows(i, 0) = of_task, rows(i, 1) = of_sent, rows(i, 2) = nonzero > 0;
  });

  const auto member = strided<A>(p.member), coverage = strided<A>(p.coverage);
  const auto sketch = strided<A>(p.sketch), factor = scratch<A>(stream, 1);
  const bool learns = p.learns && p.size;
  for_each(stream, 1 + learns * (p.dim + p.domains), [=] ASH_DEVICE(int64_t item, Warp warp) {
    const A norm = sqrt(warp.sum(p.rows, [&](int64_t i) { return rows(i, 0); }));
    const bool usable = norm > 0 && norm < INFINITY;
    if (item == 0) {
      const A size = sqrt(warp.sum(p.rows, [&](int64_t i) { return rows(i, 1); }));
      if (warp.lane) return;
      const auto read = [](const Scalar& x) { return x.at ? *static_cast<A*>(x.at) : A(x.number); };
      A* strength = static_cast<A*>(p.strength);
      const A unit = read(p.unit) < 0 ? -read(p.unit) : read(p.unit);
      const A shrunk = unit > 0 && unit < strength[1] ? unit / strength[1] : 1;
      const A reference = norm > 0 ? norm : strength[0] * shrunk, most = read(p.bound) * reference;
      factor(0, 0) = reference > 0 && size > most ? most / size : 1;
      if (p.learns && usable) strength[0] = norm, strength[1] = unit;
    } else if (item > p.dim) {
      const int64_t d = item - 1 - p.dim;
      const A all = warp.sum(p.rows, [&](int64_t i) { return member(i, d); });
      const A taught = warp.sum(p.rows, [&](int64_t i) { return member(i, d) * rows(i, 2); });
      if (warp.lane || !(all > 0)) return;
      coverage(0, d) = A(p.decay) * coverage(0, d) + all;
      coverage(1, d) = A(p.decay) * coverage(1, d) + taught;
    } else if (usable) {
      const int64_t j = item - 1;
      A rolled[2];
      warp.each(p.rank, [&](int64_t r) {
        A& value = rolled[r / kWarp];
        value = A(p.decay) * sketch((r + p.rank - p.roll % p.rank) % p.rank, j);
        for (int64_t i = r; i < p.rows; i += p.rank) value += sums(i, j) / norm;
      });
      __syncwarp();
      warp.each(p.rank, [&](int64_t r) { sketch(r, j) = rolled[r / kWarp]; });
    }
  });

  constexpr int64_t kPiece = 512;
  for_each(stream, sent ? ceil_div(p.size, kPiece) : 0, [=] ASH_DEVICE(int64_t piece, Warp warp) {
    warp.each(kPiece, [&](int64_t k) {
      if ((k += piece * kPiece) >= p.size) return;
      static_cast<T*>(p.allowed)[k] = static_cast<T>(factor(0, 0) * static_cast<A>(sent[k]));
    });
  });
}

}  // namespace

void run(const Survey& p, Stream stream) {
  if (!p.partial) p.given("partial").refuse("room for the result");
  p.wide == kFloat64 ? survey<double>(p, stream) : survey<float>(p, stream);
}

void run(const MeetTask& p, Stream stream) {
  dispatch(p.dtype, [&](auto element) { meet<decltype(element)>(p, stream); });
}

}  // namespace ash::cuda
