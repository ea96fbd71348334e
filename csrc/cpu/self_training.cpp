#include "adaptation.h"
#include "cpu/activations.h"
#include "cpu/tables.h"

ASH_BEGIN_ISA

namespace {

template <class A>
class Labeller {
 public:
  explicit Labeller(const SelfTraining& p)
      : p(p),
        C(p.classes),
        weights(static_cast<const A*>(p.weights)),
        since(p.domains),
        prior(C),
        biases(p.domains, C),
        scores(C) {
    for (int64_t d = 0; d < p.domains; ++d) {
      since[d] = double(*p.steps) / p.total_steps - (any(p.told, d) ? p.start_if_told : p.start);
    }
  }

  bool label() {
    count();
    find_biases();
    hold();
    refit();
    publish();
    return guess();
  }

 private:
  bool any(const Matrix& table, int64_t d) const {
    return std::any_of(table.line<A>(d), table.line<A>(d + 1), [](A x) { return x != 0; });
  }
  // The domain of a row that is to be guessed, or -1.
  int64_t unlabelled_domain(int64_t i) const { return p.labels[i] < 0 ? p.domain[i] : -1; }
  int64_t* counts(int64_t d) const { return p.counts + (d + 1) * (C + 1); }

  void count() {
    for (int64_t i = 0; i < p.rows; ++i) {
      counts(p.domain[i])[p.labels[i] < 0 ? C : p.labels[i]] += weights[i] > 0;
    }
  }

  void find_biases() {
    const auto bias = [&](double share) { return p.prior * std::log(share + 0.01 / C); };
    std::vector<double> labels(C, 1);
    for (int64_t d = -1; d < p.domains; ++d) {
      for (int64_t c = 0; c < C; ++c) labels[c] += counts(d)[c];
    }
    const double total = std::accumulate(labels.begin(), labels.end(), 0.0);
    for (int64_t c = 0; c < C; ++c) prior[c] = bias(labels[c] / total);
    for (int64_t d = 0; d < p.domains; ++d) {
      const bool adapted = since[d] > -kSlack && any(p.mix, d);
      for (int64_t c = 0; c < C; ++c) biases[d][c] = adapted ? bias(p.mix.line<A>(d)[c]) : prior[c];
    }
  }

  void hold() {
    const auto is_wanted = [&](int64_t i) {
      const auto is_finite = [](A x) { return std::isfinite(x); };
      return unlabelled_domain(i) >= 0 &&
             std::all_of(p.logits.line<A>(i), p.logits.line<A>(i + 1), is_finite);
    };
    for (const int64_t i : spread_over(p.rows, p.held / 2, is_wanted)) {
      const int64_t place = uint64_t(p.clock[0]++) % p.held;
      std::copy_n(p.logits.line<A>(i), C, p.recent.line<A>(place));
      p.owners[place] = unlabelled_domain(i) + 1;
    }
  }

  // Puts the sharpened logits in `scores`, with or without the offsets, and returns the likeliest.
  int64_t score(const A* logits, int64_t d, A fitted) {
    const auto sum = [&](auto logit, auto bias, auto offset) {
      return A(p.sharpness) * (logit + bias) + fitted * offset;
    };
    transform(scores.data(), C, sum, logits, biases[d], p.offsets.line<A>(d));
    return std::max_element(scores.begin(), scores.end()) - scores.begin();
  }

  template <class Body>
  void for_held(Body body) {
    for (int64_t i = 0; i < p.held; ++i) {
      if (p.owners[i]) body(p.recent.line<A>(i), p.owners[i] - 1);
    }
  }

  void refit() {
    std::vector<A> held(p.domains), guessed(p.domains * C);
    for_held(
        [&](const A* logits, int64_t d) { ++held[d], ++guessed[d * C + score(logits, d, 0)]; });
    const double elapsed = double(*p.steps - std::exchange(p.clock[1], *p.steps)) / p.total_steps;
    for (int64_t d = 0; d < p.domains; ++d) {
      A* mix = p.mix.line<A>(d);
      if (any(p.told, d)) {
        std::copy_n(p.told.line<A>(d), C, mix);
      } else if (held[d]) {
        const double pace = elapsed * (since[d] > -kSlack ? p.drift : p.early_drift);
        const A rate = any(p.mix, d) ? std::clamp(pace, 0.0, 1.0) : 1;
        for (int64_t c = 0; c < C; ++c) mix[c] += rate * (guessed[d * C + c] / held[d] - mix[c]);
      }
    }

    for (int round = 0; round < 2; ++round) {
      std::fill(guessed.begin(), guessed.end(), 0);
      for_held([&](const A* logits, int64_t d) {
        const A top = scores[score(logits, d, 1)];
        transform(scores.data(), C, [&](auto s) { return exp(s - top); }, scores.data());
        const A total = std::accumulate(scores.begin(), scores.end(), A(0));
        add_scaled(&guessed[d * C], 1 / (total * held[d]), scores.data(), C);
      });
      for (int64_t d = 0; d < p.domains; ++d) {
        A* offsets = p.offsets.line<A>(d);
        for (int64_t c = 0; held[d] && c < C; ++c) {
          offsets[c] += std::log((p.mix.line<A>(d)[c] + A(1e-4)) / (guessed[d * C + c] + A(1e-4)));
        }
        const A mean = std::accumulate(offsets, offsets + C, A(0)) / C;
        transform(offsets, C, [&](auto offset) { return clamp(offset - mean, 15); }, offsets);
      }
    }
  }

  void publish() {
    std::copy_n(prior.data(), C, p.biases.line<A>(0));
    for (int64_t d = 0; d < p.domains; ++d) {
      const int64_t seen = std::accumulate(counts(d), counts(d + 1), int64_t(0));
      const A unlabelled = A(counts(d)[C]) / std::max<int64_t>(seen, 1);
      const A fitted = since[d] > -kSlack && any(p.told, d) ? 1 / p.sharpness : 0;
      const auto blend = [&](auto prior, auto bias, auto offset) {
        return prior + (bias + fitted * offset - prior) * unlabelled;
      };
      transform(p.biases.line<A>(d + 1), C, blend, prior.data(), biases[d], p.offsets.line<A>(d));
    }
  }

  // Sorts a guess by its domain, then its class, and then how sure it is.
  int64_t key(const A* logits, int64_t d) {
    const int64_t best = score(logits, d, 1);
    const A top = std::exchange(scores[best], -std::numeric_limits<A>::infinity());
    const A margin = top - *std::max_element(scores.begin(), scores.end());
    return (d * C + best) * kLevels + level_of(margin);
  }

  bool guess() {
    const double latest = *std::max_element(since.begin(), since.end());
    std::vector<int64_t> keys;
    if (latest > -kSlack)
      for_held([&](const A* logits, int64_t d) { keys.push_back(key(logits, d)); });
    std::sort(keys.begin(), keys.end());
    const auto place = [&](int64_t key) { return std::lower_bound(keys.begin(), keys.end(), key); };

    A* trust = static_cast<A*>(p.loss_weights);
    double totals[2] = {};  // of the weights of the guessed rows that are used, and of the labelled
    for (int64_t i = 0; i < p.rows; ++i) {
      const int64_t d = unlabelled_domain(i);
      const bool labelled = p.labels[i] >= 0, started = d >= 0 && since[d] > -kSlack;
      p.targets[i] = std::max<int64_t>(p.labels[i], 0), trust[i] = labelled;
      p.aligned[i] = started || (labelled && latest > -kSlack) ? p.domain[i] : -1;
      std::copy_n(d < 0 ? prior.data() : biases[d], C, p.loss_biases.line<A>(i));
      if (started) {
        const int64_t own = key(p.logits.line<A>(i), d), group = own / kLevels * kLevels;
        const auto end = place(group + kLevels);
        p.targets[i] = own / kLevels % C;
        trust[i] = p.trust(since[d], end - place(own + 1), end - place(group));
      }
      if (trust[i] > 0) totals[labelled] += weights[i];
    }
    for (int64_t i = 0; i < p.rows; ++i) {
      const double total = totals[p.labels[i] >= 0];
      trust[i] *= total > 0 ? weights[i] / total : 0;
    }
    return std::any_of(p.aligned, p.aligned + p.rows, [](int64_t d) { return d >= 0; });
  }

  const SelfTraining& p;
  const int64_t C;
  const A* weights;
  std::vector<double> since;  // how far past the start of its adaptation each domain is
  std::vector<A> prior;
  const Table<A> biases;
  std::vector<A> scores;
};

}  // namespace

bool run(const SelfTraining& p) {
  if (!p.held || !p.domains || !p.classes) p.given("recent").refuse("room for some rows");
  return dispatch_wide(p, [&](auto element) { return Labeller<decltype(element)>(p).label(); });
}

ASH_END_ISA
