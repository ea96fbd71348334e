// What the losses over domains share.
#pragma once

#include "cpu/tables.h"
#include "domain_losses.h"

ASH_BEGIN_ISA

template <class A>
struct Membership {
  std::vector<int64_t> domain;  // a sample that does not count has the domain -1
  std::vector<A> weight;
  std::vector<double> totals;  // of each domain's weights
  double total = 0;

  explicit Membership(const DomainLoss& p)
      : domain(p.batch, -1), weight(p.batch), totals(p.domains) {
    for (int64_t i = 0; i < p.batch; ++i) {
      const A* row = static_cast<const A*>(p.member) + i * p.domains;
      const int64_t own = std::find_if(row, row + p.domains, [](A w) { return w > 0; }) - row;
      if (own == p.domains) continue;
      domain[i] = own, weight[i] = row[own], totals[own] += row[own], total += row[own];
    }
  }

  // A sample's share of its domain, and of the batch.
  A share(int64_t i) const { return domain[i] < 0 ? 0 : weight[i] / totals[domain[i]]; }
  A share_of_all(int64_t i) const { return domain[i] < 0 ? 0 : weight[i] / total; }
};

// z = gain * (x - centre) / deviation, by the weighted moments of the samples.
template <class A>
class Standardised : public Table<A> {
  static constexpr A kFloor = 0.01, kTiny = 1e-12;

 public:
  Standardised(const DomainLoss& p, const Membership<A>& members, A gain)
      : Table<A>(p.batch, p.dim), p_(p), members_(members), gain_(gain), factor_(p.dim) {
    const int64_t dim = p.dim;
    const auto for_samples = [&](auto body) {
      for (int64_t i = 0; i < p.batch; ++i) {
        if (members.domain[i] >= 0) body(members.share_of_all(i), p.x.line<A>(i));
      }
    };
    std::vector<A> centres(dim), spreads(dim);
    A *centre = centres.data(), *spread = spreads.data();
    for_samples([&](A share, const A* x) { add_scaled(centre, share, x, dim); });
    for_samples([&](A share, const A* x) {
      const auto add = [&](auto s, auto m, auto c) { return s + share * (m - c) * (m - c); };
      transform(spread, dim, add, spread, x, centre);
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
      const A share = members_.share_of_all(i);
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
  A gain_;
  std::vector<A> factor_;
};

ASH_END_ISA
