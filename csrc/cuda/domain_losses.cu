#include "cuda/programs.cuh"

namespace ash::cuda {

namespace {

constexpr double kFloor = 0.01, kTiny = 1e-12, kFewestPairs = 1e-3;

// A batch, standardised by its weighted moments, with what is known of each row and each domain.
template <class A>
struct Standardised {
  Strided<A> member, z;
  Strided<A> columns;  // [dim, centre | variance | factor | shift | stretch]
  Strided<A> rows;     // [batch, domain or -1 | share of it | share of all | loss]
  Strided<A> domains;  // [domains, total weight | chance that two draws differ]
  enum { kCentre, kVariance, kFactor, kShift, kStretch };
  enum { kDomain, kShare, kShareOfAll, kLoss };

  ASH_INLINE A weight(int64_t row) const {
    A total = 0;
    for (int64_t d = 0; d < member.columns; ++d) total += member(row, d);
    return total;
  }
};

template <class A>
Standardised<A> standardise(const DomainLoss& p, A gain, Stream stream) {
  check_domains(p.domains);
  const int64_t B = p.batch, dim = p.dim, K = p.domains;
  const Strided<A> x = strided<A>(p.x);
  const Standardised<A> s{{static_cast<A*>(const_cast<void*>(p.member)), B, K, K, 1},
                          scratch<A>(stream, B, dim),
                          scratch<A>(stream, dim, 5),
                          scratch<A>(stream, B, 4),
                          scratch<A>(stream, K, 2)};
  for_each(stream, dim + K, [=] ASH_DEVICE(int64_t item, Warp warp) {
    if (item < dim) {
      const Moments<A> own(warp, x, item, [&](int64_t i) { return s.weight(i); });
      if (!warp.lane) s.columns(item, s.kCentre) = own.mean;
      if (!warp.lane) s.columns(item, s.kVariance) = own.variance;
      return;
    }
    const int64_t d = item - dim;
    const A total = warp.sum(B, [&](int64_t i) { return s.member(i, d); });
    const A distinct = warp.sum(B, [&](int64_t i) {
      const A share = total > 0 ? s.member(i, d) / total : 0;
      return share * (1 - share);
    });
    if (!warp.lane) s.domains(d, 0) = total, s.domains(d, 1) = distinct;
  });
  for_each(stream, B, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const A variances = warp.sum(dim, [&](int64_t j) { return s.columns(j, s.kVariance); });
    const A floor = A(kFloor) * variances / dim + A(kTiny);
    warp.each(dim, [&](int64_t j) {
      const A factor = gain / sqrt(s.columns(j, s.kVariance) + floor);
      s.z(i, j) = (x(i, j) - s.columns(j, s.kCentre)) * factor;
      if (i == 0) s.columns(j, s.kFactor) = factor;
    });
    const A total = warp.sum(K, [&](int64_t d) { return s.domains(d, 0); });
    const int own = warp_max(warp.lane < K && s.member(i, warp.lane) > 0 ? warp.lane : -1);
    if (warp.lane) return;
    s.rows(i, s.kDomain) = own;
    s.rows(i, s.kShare) = own < 0 ? 0 : s.member(i, own) / s.domains(own, 0);
    s.rows(i, s.kShareOfAll) = own < 0 ? 0 : s.member(i, own) / total;
  });
  return s;
}

// Sums the rows' losses. Turns z's gradient, if there is one in grad_x, into x's.
template <class A>
void conclude(const DomainLoss& p, Standardised<A> s, A gain, Stream stream) {
  const Strided<A> grad = strided<A>(p.grad_x);
  const int64_t B = p.batch, dim = grad.data ? p.dim : 0;
  A* const loss = static_cast<A*>(p.loss);
  for_each(stream, dim + 1, [=] ASH_DEVICE(int64_t j, Warp warp) {
    if (j == dim) {
      const A total = warp.sum(B, [&](int64_t i) { return s.rows(i, s.kLoss); });
      if (!warp.lane) *loss = total;
      return;
    }
    const A shift = warp.sum(B, [&](int64_t i) { return grad(i, j); });
    const A stretch = warp.sum(B, [&](int64_t i) { return grad(i, j) * s.z(i, j); });
    const A ratio = s.columns(j, s.kFactor) / gain;
    if (!warp.lane) s.columns(j, s.kShift) = shift;
    if (!warp.lane) s.columns(j, s.kStretch) = stretch * ratio * ratio;
  });
  for_each(stream, dim ? B : 0, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const A stretches = warp.sum(dim, [&](int64_t j) { return s.columns(j, s.kStretch); });
    warp.each(dim, [&](int64_t j) {
      const A factor = s.columns(j, s.kFactor);
      const A stretch = (s.columns(j, s.kStretch) + A(kFloor) * stretches / dim) / factor;
      const A through_moments = s.columns(j, s.kShift) * factor + stretch * s.z(i, j);
      grad(i, j) = grad(i, j) * factor - s.rows(i, s.kShareOfAll) * through_moments;
    });
  });
}

template <class A>
void mmd(const Mmd& p, Stream stream) {
  const A gain = 1 / std::sqrt(A(p.dim));
  const Standardised<A> s = standardise(p, gain, stream);
  const int64_t B = p.batch, K = p.domains;
  const Strided<A> pulls = scratch<A>(stream, B, B);
  for_pairs<kSquaredDistance>(stream, s.z, s.z, Store<A>{pulls});
  // z_i's gradient is the sum of pull_ij (z_j - z_i).
  for_each(stream, B, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const auto is_valid = [&](int d) { return d >= 0 && s.domains(d, 1) > A(kFewestPairs); };
    const A valid = warp.sum(K, [&](int64_t d) { return A(is_valid(d)); });
    const int own = s.rows(i, s.kDomain);
    A total = 0;
    const A loss = warp.sum(B, [&](int64_t j) {
      const int other = s.rows(j, s.kDomain);
      if (i == j || valid < 2 || !is_valid(own) || !is_valid(other)) return pulls(i, j) = 0;
      const A towards = own == other ? (valid - 1) / s.domains(own, 1) : -1;
      const A shares = s.rows(i, s.kShare) * s.rows(j, s.kShare);
      const A quarter = towards * shares / (2 * valid * (valid - 1));
      const A e1 = exp(-pulls(i, j) / 4), e2 = e1 * e1, e4 = e2 * e2, e8 = e4 * e4;
      total += pulls(i, j) = quarter * (e1 + 2 * e2 + 4 * e4 + 8 * e8);
      return quarter * (e1 + e2 + e4 + e8);
    });
    total = warp_sum(total);
    if (warp.lane == i % kWarp) pulls(i, i) = -total, s.rows(i, s.kLoss) = loss;
  });
  if (p.grad_x.data) multiply(stream, pulls, s.z.flipped(), strided<A>(p.grad_x));
  conclude(p, s, gain, stream);
}

template <class A>
void confusion(const Confusion& p, Stream stream) {
  const Standardised<A> s = standardise(p, A(1), stream);
  const int64_t B = p.batch, K = p.domains, width = p.width;
  const bool balanced = p.balanced;
  const auto first = strided<A>(p.network.hidden), first_bias = strided<A>(p.network.hidden_bias);
  const auto last = strided<A>(p.network.output), last_bias = strided<A>(p.network.output_bias);
  const auto hidden = scratch<A>(stream, B, width), logits = strided<A>(p.logits);
  for_pairs<kDot>(stream, s.z, first, [=] ASH_DEVICE(int64_t i, int64_t j, A value) {
    value += first_bias(0, j);
    hidden(i, j) = value <= 0 ? 0 : value;
  });

  // The guess's cross-entropy trains the network, and its distance to uniform trains x.
  const auto grad_logits = scratch<A>(stream, B, K);
  const auto learning = scratch<A>(stream, B, width), fooling = scratch<A>(stream, B, width);
  for_each(stream, B, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const bool is_used = warp.lane < K;
    A logit = 0;
    for (int d = 0; d < K; ++d) {
      const A sum = warp.sum(width, [&](int64_t j) { return hidden(i, j) * last(d, j); });
      if (warp.lane == d) logits(i, d) = logit = sum + last_bias(0, d);
    }
    const int own = s.rows(i, s.kDomain);
    const A present = warp.sum(K, [&](int64_t d) { return A(s.domains(d, 0) > 0); });
    const A weight = own < 0    ? 0
                     : balanced ? s.rows(i, s.kShare) / present
                                : s.rows(i, s.kShareOfAll);
    const A top = warp_max(is_used ? logit : logit - INFINITY);
    const A power = is_used ? exp(logit - top) : 0, total = warp_sum(power);
    const A chosen = warp_sum(logit / K + (warp.lane == own ? logit : 0));
    if (!warp.lane) {
      s.rows(i, s.kLoss) = own < 0 ? 0 : weight * (2 * (top + log(total)) - chosen - log(A(K)));
    }
    if (is_used) grad_logits(i, warp.lane) = weight * (power / total - (warp.lane == own));
    __syncwarp();
    warp.each(width, [&](int64_t j) {
      A to_truth = 0, to_uniform = 0;
      for (int d = 0; d < K && !(hidden(i, j) <= 0); ++d) {
        to_truth += grad_logits(i, d) * last(d, j);
        to_uniform += (grad_logits(i, d) + weight * ((d == own) - A(1) / K)) * last(d, j);
      }
      learning(i, j) = to_truth, fooling(i, j) = to_uniform;
    });
  });

  if (p.grads.hidden.data) {
    multiply(stream, learning.flipped(), s.z.flipped(), strided<A>(p.grads.hidden));
    const auto of_last = strided<A>(p.grads.output), of_last_bias = strided<A>(p.grads.output_bias);
    const auto of_first_bias = strided<A>(p.grads.hidden_bias);
    // The last row and column of these items are the biases'.
    for_each(stream, (K + 1) * (width + 1) - 1, [=] ASH_DEVICE(int64_t item, Warp warp) {
      const int64_t d = item / (width + 1), j = item % (width + 1);
      const A sum = warp.sum(B, [&](int64_t i) {
        return d == K ? learning(i, j) : grad_logits(i, d) * (j == width ? 1 : hidden(i, j));
      });
      if (warp.lane) return;
      (d == K ? of_first_bias(0, j) : j == width ? of_last_bias(0, d) : of_last(d, j)) = sum;
    });
  }
  if (p.grad_x.data) multiply(stream, fooling, first.flipped(), strided<A>(p.grad_x));
  conclude(p, s, A(1), stream);
}

}  // namespace

void run(const Mmd& p, Stream stream) {
  p.wide == kFloat64 ? mmd<double>(p, stream) : mmd<float>(p, stream);
}

void run(const Confusion& p, Stream stream) {
  p.wide == kFloat64 ? confusion<double>(p, stream) : confusion<float>(p, stream);
}

}  // namespace ash::cuda
