#include "adaptation.h"
#include "cpu/tables.h"

ASH_BEGIN_ISA

namespace {

template <class A>
bool survey(const Survey& p) {
  bool *present = p.roles, *labelled = present + p.domains, *unlabelled = labelled + p.domains;
  std::fill_n(present, p.domains, false);
  std::fill_n(p.member.line<A>(0), p.rows * p.domains, A(0));
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.domain[i] >= 0) present[p.domain[i]] = true, p.member.line<A>(i)[p.domain[i]] = 1;
  }
  const A *rows = p.coverage.line<A>(0), *taught = p.coverage.line<A>(1);
  const auto share = [&](int64_t d) { return taught[d] / std::max(rows[d], A(1e-3)); };
  A most = 0;
  for (int64_t d = 0; d < p.domains; ++d) most = std::max(most, share(d));
  bool any_unlabelled = false, holds_labelled = false, holds_unlabelled = false;
  for (int64_t d = 0; d < p.domains; ++d) {
    labelled[d] = share(d) > most / 2;
    any_unlabelled |= unlabelled[d] = rows[d] > 0 && !labelled[d] && most > 0;
    holds_labelled |= present[d] && labelled[d], holds_unlabelled |= present[d] && unlabelled[d];
  }
  return std::count(present, present + p.domains, true) == 1 ||
         (any_unlabelled && !(holds_labelled && holds_unlabelled));
}

template <class T>
double norm_of(const T* x, int64_t size) {
  constexpr int64_t kPiece = 1 << 14;
  std::vector<double> sums(ceil_div(size, kPiece));
  parallel(sums.size(), threads_for(size / 4), [&](int64_t i) {
    sums[i] = dot(x + i * kPiece, x + i * kPiece, std::min(kPiece, size - i * kPiece));
  });
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

template <class A>
A read(const Scalar& x) {
  return x.at ? *static_cast<const A*>(x.at) : A(x.number);
}

template <class T, class A = Accumulator<T>>
void learn(const MeetTask& p, A norm, A unit) {
  const bool usable = norm > 0 && std::isfinite(norm);
  if (usable) static_cast<A*>(p.strength)[0] = norm, static_cast<A*>(p.strength)[1] = unit;
  if (!p.size) return;
  const Table<A> sums(p.rows, p.dim);
  parallel_ranges(p.rows, p.positions * p.dim / 4, [&](int64_t begin, int64_t end) {
    std::fill(sums[begin], sums[end], A(0));
    for (int64_t i = begin * p.positions; i < end * p.positions; ++i) {
      add_scaled(sums[i / p.positions], A(1), static_cast<const T*>(p.task) + i * p.dim, p.dim);
    }
  });

  std::vector<A> rows(p.domains), taught(p.domains);
  for (int64_t i = 0; i < p.rows; ++i) {
    const bool is_taught = std::any_of(sums[i], sums[i + 1], [](A value) { return value != 0; });
    add_scaled(rows.data(), A(1), p.member.line<A>(i), p.domains);
    if (is_taught) add_scaled(taught.data(), A(1), p.member.line<A>(i), p.domains);
  }
  A *all_rows = p.coverage.line<A>(0), *all_taught = p.coverage.line<A>(1);
  for (int64_t d = 0; d < p.domains; ++d) {
    if (!(rows[d] > 0)) continue;
    all_rows[d] = p.decay * all_rows[d] + rows[d];
    all_taught[d] = p.decay * all_taught[d] + taught[d];
  }

  if (!usable) return;
  A *sketch = p.sketch.line<A>(0), *end = p.sketch.line<A>(p.rank);
  std::rotate(sketch, end - p.roll % p.rank * p.dim, end);
  transform(sketch, end - sketch, [&](auto value) { return A(p.decay) * value; }, sketch);
  for (int64_t i = 0; i < p.rows; ++i) {
    add_scaled(p.sketch.line<A>(i % p.rank), 1 / norm, sums[i], p.dim);
  }
}

template <class T, class A = Accumulator<T>>
void meet(const MeetTask& p) {
  const A norm = norm_of(static_cast<const T*>(p.task), p.size);
  const A bound = read<A>(p.bound), unit = std::abs(read<A>(p.unit));
  if (const T* sent = static_cast<const T*>(p.sent)) {
    const A *strength = static_cast<const A*>(p.strength), old_unit = strength[1];
    const A shrunk = unit > 0 && unit < old_unit ? unit / old_unit : 1;
    const A reference = norm > 0 ? norm : strength[0] * shrunk, size = norm_of(sent, p.size);
    const A factor = reference > 0 && size > bound * reference ? bound * reference / size : 1;
    parallel_ranges(p.size, 0.25, [&](int64_t begin, int64_t end) {
      const auto scaled = [&](auto value) { return factor * value; };
      transform(static_cast<T*>(p.allowed) + begin, end - begin, scaled, sent + begin);
    });
  }
  if (p.learns) learn<T>(p, norm, unit);
}

}  // namespace

bool run(const Survey& p) {
  const bool partial = dispatch_wide(p, [&](auto element) { return survey<decltype(element)>(p); });
  if (p.partial) *p.partial = partial;
  return partial;
}

void run(const MeetTask& p) {
  dispatch(p.dtype, [&](auto element) { meet<decltype(element)>(p); });
}

ASH_END_ISA
