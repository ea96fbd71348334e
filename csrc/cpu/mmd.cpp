#include "cpu/activations.h"
#include "cpu/domains.h"

ASH_BEGIN_ISA

namespace {

constexpr int64_t kRowsAtOnce = 96;  // of the kernel matrix, which is never held whole

constexpr double kFewestPairs = 1e-3;

// The loss is the sum of share * weight * kernel over all pairs of different samples. Returns each
// domain's weights towards every sample.
template <class A>
std::vector<A> pair_weights(const Mmd& p, const Membership<A>& members) {
  std::vector<double> distinct(p.domains);  // the chance that two draws from a domain differ
  for (int64_t i = 0; i < p.batch; ++i) {
    const double share = members.share(i);
    if (members.domain[i] >= 0) distinct[members.domain[i]] += share * (1 - share);
  }
  const auto is_valid = [](double chance) { return chance > kFewestPairs; };
  const A valid = std::count_if(distinct.begin(), distinct.end(), is_valid);
  std::vector<A> weights(p.domains * p.batch);
  for (int64_t a = 0; valid > 1 && a < p.domains; ++a) {
    for (int64_t j = 0; is_valid(distinct[a]) && j < p.batch; ++j) {
      const int64_t b = members.domain[j];
      if (b < 0 || !is_valid(distinct[b])) continue;
      const A towards = a == b ? (valid - 1) / distinct[a] : -1;
      weights[a * p.batch + j] = towards * members.share(j) / (valid * (valid - 1) / 2);
    }
  }
  return weights;
}

template <class A>
void mmd(const Mmd& p) {
  const Membership<A> members(p);
  const Standardised<A> z(p, members, 1 / std::sqrt(A(p.dim)));
  const std::vector<A> weights = pair_weights(p, members), none(p.batch);
  std::vector<A> squares(p.batch);
  std::vector<double> losses(p.batch);
  for (int64_t i = 0; i < p.batch; ++i) {
    if (members.domain[i] < 0) std::fill_n(z[i], p.dim, A(0));
    squares[i] = dot(z[i], z[i], p.dim);
  }

  const double cycles = double(p.batch) * p.batch * (p.dim + 16) / kLanes<A>;
  const int64_t blocks = ceil_div(p.batch, kRowsAtOnce);
  parallel(blocks, threads_for(cycles), [&](int64_t block) {
    const int64_t top = p.batch * block / blocks, rows = p.batch * (block + 1) / blocks - top;
    const Table<A> pulls(rows, p.batch);
    multiply({{pulls, {{z.rows_from(top, rows), z.flipped()}}}}, p.wide);
    std::vector<A> totals(rows);
    for (int64_t row = 0, i = top; row < rows; ++row, ++i) {
      const A* weight = members.domain[i] < 0 ? none.data() : &weights[members.domain[i] * p.batch];
      const A quarter_share = members.share(i) / 4;
      A* pull = pulls[row];
      pull[i] = -std::numeric_limits<A>::infinity();  // no sample is compared with itself
      Vector<A> loss{}, total{};
      for_vectors<A>(p.batch, [&](int64_t j, auto lanes) {
        const auto e1 = exp((2 * lanes.load(pull + j) - squares[i] - lanes.load(&squares[j])) / 4);
        const auto e2 = e1 * e1, e4 = e2 * e2, e8 = e4 * e4;
        const auto quarter = lanes.load(weight + j) * quarter_share;
        const auto slope = quarter * (e1 + 2 * e2 + 4 * e4 + 8 * e8);
        loss += quarter * (e1 + e2 + e4 + e8);
        total += slope;
        lanes.store(pull + j, slope);
      });
      losses[i] = sum_lanes(loss), totals[row] = sum_lanes(total);
    }
    if (!p.grad_x.data) return;
    // z_i's gradient is the sum of pull_ij (z_j - z_i).
    for (int64_t row = 0; row < rows; ++row) pulls[row][top + row] = -totals[row];
    multiply({{p.grad_x.rows_from(top, rows), {{pulls, z}}}}, p.wide);
  });
  *static_cast<A*>(p.loss) = std::accumulate(losses.begin(), losses.end(), 0.0);
  if (p.grad_x.data) z.backward();
}

}  // namespace

void run(const Mmd& p) {
  dispatch_wide(p, [&](auto element) { mmd<decltype(element)>(p); });
}

ASH_END_ISA
