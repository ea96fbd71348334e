// What the losses over domains share.
#pragma once

#include "cpu/products.h"
#include "domain_losses.h"

ASH_BEGIN_ISA

// Calls `body` with a float or a double.
template <class Body>
void dispatch_wide(const DomainLoss& p, Body body) {
  p.wide == kFloat64 ? body(double{}) : body(float{});
}

// A matrix in memory of its own, uninitialised.
template <class A>
class Table : Buffer<A>, public Matrix {
 public:
  using Matrix::data;

  Table(int64_t rows, int64_t columns)
      : Buffer<A>(rows * columns), Matrix{Buffer<A>::data, kDType<A>, rows, columns, columns} {}

  A* operator[](int64_t row) const { return line<A>(row); }
};

// to = body(from...), element by element.
template <class A, class Body, class... Sources>
ASH_INLINE void transform(A* to, int64_t size, Body body, const Sources*... from) {
  for_vectors<A>(size, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
    lanes.store(to + i, body(lanes.load(from + i)...));
  });
}

template <class A>
struct Membership {
  std::vector<int64_t> domain, counts;  // a sample that does not count has the domain -1
  int64_t counted = 0;

  explicit Membership(const DomainLoss& p) : domain(p.batch, -1), counts(p.domains) {
    for (int64_t i = 0; i < p.batch; ++i) {
      const A* row = static_cast<const A*>(p.member) + i * p.domains;
      const int64_t own = std::find(row, row + p.domains, A(1)) - row;
      if (own < p.domains) domain[i] = own, ++counts[own], ++counted;
    }
  }
};

// z = gain * (x - centre) / deviation, by the moments of a mixture: the samples that count, and any
// other domains whose shares and moments are given.
template <class A>
class Standardised : public Table<A> {
  static constexpr A kFloor = 0.01, kTiny = 1e-12;

 public:
  Standardised(const DomainLoss& p, const Membership<A>& members, A gain, const A* shares = nullptr,
               const A* moments = nullptr)
      : Table<A>(p.batch, p.dim), p_(p), members_(members), gain_(gain), factor_(p.dim) {
    const int64_t dim = p.dim;
    A own = 1;
    for (int64_t k = 0; shares && k < p.domains; ++k) own -= shares[k];
    share_ = own / std::max<int64_t>(members.counted, 1);
    const auto for_parts = [&](auto body) {
      for (int64_t i = 0; i < p.batch; ++i) {
        if (members.domain[i] >= 0) body(share_, p.x.line<A>(i), nullptr);
      }
      for (int64_t k = 0; shares && k < p.domains; ++k) {
        body(shares[k], moments + 2 * k * dim, moments + (2 * k + 1) * dim);
      }
    };
    std::vector<A> centres(dim), spreads(dim);
    A *centre = centres.data(), *spread = spreads.data();
    for_parts([&](A share, const A* mean, const A*) {
      transform(centre, dim, [&](auto c, auto m) { return c + share * m; }, centre, mean);
    });
    for_parts([&](A share, const A* mean, const A* variance) {
      const auto add = [&](auto s, auto m, auto c) { return s + share * (m - c) * (m - c); };
      transform(spread, dim, add, spread, mean, centre);
      if (!variance) return;
      transform(spread, dim, [&](auto s, auto v) { return s + share * v; }, spread, variance);
    });
    const A floor = kFloor * std::accumulate(spread, spread + dim, A(0)) / dim + kTiny;
    for (int64_t j = 0; j < dim; ++j) factor_[j] = gain / std::sqrt(spread[j] + floor);
    for (int64_t i = 0; i < p.batch; ++i) {
      const auto scaled = [](auto x, auto c, auto f) { return (x - c) * f; };
      transform((*this)[i], dim, scaled, p.x.line<A>(i), centre, factor_.data());
    }
  }

  // Turns z's gradient, which is in grad_x, into x's.
  void backward() const {
    const int64_t dim = p_.dim;
    std::vector<A> shifts(dim), stretches(dim);
    A *shift = shifts.data(), *stretch = stretches.data();
    for (int64_t i = 0; i < p_.batch; ++i) {
      const A* grad = p_.grad_x.line<A>(i);
      transform(shift, dim, [](auto s, auto g) { return s + g; }, shift, grad);
      transform(
          stretch, dim, [](auto s, auto g, auto z) { return s + g * z; }, stretch, grad,
          (*this)[i]);
    }
    // Each is now -2 times the gradient of a feature's spread, before the floor's part.
    for (int64_t j = 0; j < dim; ++j) stretch[j] *= factor_[j] * factor_[j] / (gain_ * gain_);
    const A by_floor = kFloor * std::accumulate(stretch, stretch + dim, A(0)) / dim;
    for (int64_t j = 0; j < dim; ++j) stretch[j] = (stretch[j] + by_floor) / factor_[j];
    for (int64_t i = 0; i < p_.batch; ++i) {
      const A share = members_.domain[i] < 0 ? 0 : share_;
      const auto through = [&](auto g, auto f, auto by_centre, auto by_spread, auto z) {
        return g * f - share * (by_centre * f + by_spread * z);
      };
      A* grad = p_.grad_x.line<A>(i);
      transform(grad, dim, through, grad, factor_.data(), shift, stretch, (*this)[i]);
    }
  }

 private:
  const DomainLoss& p_;
  const Membership<A>& members_;
  A gain_, share_;
  std::vector<A> factor_;
};

ASH_END_ISA
