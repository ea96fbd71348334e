// Up to the rows that `outer` scales, both terms of the loss are linear in `inner`:
//
//   -distance = -sum_i share_i outer . (active_i * (inner x_i + bias))
//   slope_j   = (active_j * outer) inner
//
// So one product Q gives every weight's gradient: inner's is outer * Q, and outer's is Q . inner.
#include "cpu/activations.h"
#include "cpu/domains.h"

ASH_BEGIN_ISA

namespace {

using Rows = std::vector<int64_t>;

template <class A>
class Pair {
 public:
  double distance = 0, penalty = 0;

  Pair(const PairCritics& p, const Membership<A>& members, int64_t number, const Rows& first,
       const Rows& second)
      : p_(p),
        critic_(p.critics[number]),
        outer_(critic_.outer.line<A>(0)),
        firsts_(first.size()),
        seconds_(second.size()),
        points_(p.penalty_weight ? std::max(firsts_, seconds_) : 0),
        rows_(first),
        before_(firsts_ + seconds_, p.width),
        active_(points_, p.width),
        slopes_(points_, p.dim) {
    rows_.insert(rows_.end(), second.begin(), second.end());
    multiply({{before_, {{inputs(), critic_.inner.flipped()}}, critic_.bias}}, p.wide);
    if (points_) penalise();
    for (int64_t i = 0; i < before_.rows; ++i) {
      const A share = (i < firsts_ ? 1 : -1) * members.share(rows_[i]);
      A* before = before_[i];
      Vector<A> score{};
      for_vectors<A>(p.width, [&](int64_t j, auto lanes) {
        score += relu(lanes.load(before + j)) * lanes.load(outer_ + j);
        lanes.store(before + j, where_active(lanes.load(before + j), broadcast<Vector<A>>(-share)));
      });
      distance += share * sum_lanes(score);
    }
  }

  void weight_gradients(const PairCritics::Critic& grads) const {
    const Term penalised{active_.rows_from(0, points_).flipped(), slopes_.rows_from(0, points_)};
    std::vector<Term> terms{{before_.flipped(), inputs()}};
    if (points_) terms.push_back(penalised);
    multiply({{grads.inner, terms, {}, grads.bias}}, p_.wide);
    for (int64_t j = 0; j < p_.width; ++j) {
      A *inner = grads.inner.line<A>(j), &bias = grads.bias.line<A>(0)[j];
      grads.outer.line<A>(0)[j] =
          dot(inner, critic_.inner.line<A>(j), p_.dim) + bias * critic_.bias.line<A>(0)[j];
      transform(inner, p_.dim, [&](auto q) { return outer_[j] * q; }, inner);
      bias *= outer_[j];
    }
  }

  // Comes last. The rows are the first domain's samples, and then the second's.
  void input_gradients(const Matrix& grads) {
    scale_by_outer(before_, before_);
    multiply({{grads, {{before_, critic_.inner}}}}, p_.wide);
  }

 private:
  Matrix inputs() const {
    return {p_.x.data, p_.wide, before_.rows, p_.dim, p_.dim, false, rows_.data()};
  }

  void scale_by_outer(const Table<A>& from, const Table<A>& to) const {
    for (int64_t i = 0; i < from.rows; ++i) {
      transform(to[i], p_.width, [](auto a, auto b) { return a * b; }, from[i], outer_);
    }
  }

  // Keeps only the points that are penalised, with the loss's gradient in place of their slopes.
  void penalise() {
    const A* mixes = static_cast<const A*>(p_.noise) + p_.batch;
    for (int64_t i = 0; i < points_; ++i) {
      const int64_t first = i % firsts_, second = firsts_ + i % seconds_;
      const A mix = mixes[rows_[firsts_ >= seconds_ ? first : second]];
      const auto is_active = [&](auto a, auto b) {
        return where_active(a + mix * (b - a), broadcast<Vector<A>>(A(1)));
      };
      transform(active_[i], p_.width, is_active, before_[first], before_[second]);
    }
    const Table<A> scaled(points_, p_.width);
    scale_by_outer(active_, scaled);
    multiply({{slopes_, {{scaled, critic_.inner}}}}, p_.wide);
    int64_t kept = 0;
    for (int64_t i = 0; i < points_; ++i) {
      const A norm = std::sqrt(dot(slopes_[i], slopes_[i], p_.dim)), excess = norm - 1;
      if (excess <= 0 && !p_.two_sided) continue;
      penalty += excess * excess / points_;
      const A factor = norm == 0 ? 0 : 2 * p_.penalty_weight * excess / points_ / norm;
      transform(slopes_[kept], p_.dim, [&](auto slope) { return factor * slope; }, slopes_[i]);
      if (kept < i) std::copy_n(active_[i], p_.width, active_[kept]);
      ++kept;
    }
    points_ = kept;
  }

  const PairCritics& p_;
  const PairCritics::Critic& critic_;
  const A* outer_;
  int64_t firsts_, seconds_, points_;
  Rows rows_;
  Table<A> before_;  // the hidden units' inputs; in the end, -share * active
  Table<A> active_, slopes_;
};

template <class A>
void criticise(const PairCritics& p) {
  const Membership<A> members(p);
  const A* noise = static_cast<const A*>(p.noise);
  std::vector<Rows> samples(p.domains);
  for (int64_t i = 0; i < p.batch; ++i) {
    if (members.domain[i] >= 0) samples[members.domain[i]].push_back(i);
  }
  for (Rows& rows : samples) {
    std::stable_sort(rows.begin(), rows.end(), [&](auto a, auto b) { return noise[a] < noise[b]; });
  }
  // Each pair's gradients of x are kept apart and added in order, so that threads never show.
  Rows starts{0};
  for (int64_t i = 0; i < 2 * p.pairs; ++i) {
    if (samples[p.ends[i]].empty()) throw std::invalid_argument("a pair's domain has no samples");
    starts.push_back(starts.back() + samples[p.ends[i]].size());
  }
  const Table<A> parts(p.grad_x.data ? starts.back() : 0, p.dim);

  // A thread takes a whole pair, whose weights then stay in its cache, unless the pairs are too
  // few.
  const int64_t threads = threads_for(double(starts.back()) * p.dim * p.width / kLanes<A>);
  const bool by_pair = p.pairs >= 4 * threads || p.pairs % threads == 0;
  std::vector<double> distances(p.pairs), penalties(p.pairs);
  parallel(p.pairs, by_pair ? threads : 1, [&](int64_t i) {
    Pair<A> pair(p, members, i, samples[p.ends[2 * i]], samples[p.ends[2 * i + 1]]);
    distances[i] = pair.distance, penalties[i] = pair.penalty;
    if (!p.grads.empty()) pair.weight_gradients(p.grads[i]);
    if (!p.grad_x.data) return;
    pair.input_gradients(parts.rows_from(starts[2 * i], starts[2 * i + 2] - starts[2 * i]));
  });
  const double distance = std::accumulate(distances.begin(), distances.end(), 0.0);
  const double penalty = std::accumulate(penalties.begin(), penalties.end(), 0.0);
  *static_cast<A*>(p.distance) = distance;
  *static_cast<A*>(p.loss) = p.penalty_weight * penalty - distance;

  if (!p.grad_x.data) return;
  std::fill_n(p.grad_x.line<A>(0), p.batch * p.dim, A(0));
  parallel(p.domains, threads_for(starts.back() * p.dim / 4.0), [&](int64_t domain) {
    for (int64_t end = 0; end < 2 * p.pairs; ++end) {
      for (size_t i = 0; p.ends[end] == domain && i < samples[domain].size(); ++i) {
        A* grad = p.grad_x.line<A>(samples[domain][i]);
        transform(grad, p.dim, [](auto a, auto b) { return a + b; }, grad, parts[starts[end] + i]);
      }
    }
  });
}

}  // namespace

void run(const PairCritics& p) {
  dispatch_wide(p, [&](auto element) { criticise<decltype(element)>(p); });
}

ASH_END_ISA
