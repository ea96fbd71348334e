#include "cuda/programs.cuh"

namespace ash::cuda {

namespace {

// Rows are numbered through the batch and then on through the held ones.
template <class A>
struct Labeller {
  SelfTraining p;
  Strided<A> logits, recent, told, mix, offsets;
  Strided<A> biases;  // [1 + domains, classes], first for no domain
  Strided<A> guessed;
  Strided<A> sizes;  // how many rows each domain holds

  ASH_INLINE A weight(int64_t i) const { return static_cast<const A*>(p.weights)[i]; }
  ASH_INLINE int64_t* counts(int64_t d) const { return p.counts + (d + 1) * (p.classes + 1); }

  // The domain of a row that is to be guessed, or -1.
  ASH_INLINE int64_t owner(int64_t i) const {
    return i >= p.rows ? p.owners[i - p.rows] - 1 : p.labels[i] < 0 ? p.domain[i] : -1;
  }

  ASH_INLINE bool any(Warp warp, const Strided<A>& table, int64_t d) const {
    return warp.sum(p.classes, [&](int64_t c) { return int(table(d, c) != 0); });
  }

  // How far past the start of its adaptation a domain is.
  ASH_INLINE double since(Warp warp, int64_t d) const {
    return double(*p.steps) / p.total_steps - (any(warp, told, d) ? p.start_if_told : p.start);
  }
  ASH_INLINE bool begun(Warp warp, int64_t d) const { return since(warp, d) > -kSlack; }

  // A sharpened logit, with or without its offset.
  ASH_INLINE A score(int64_t i, int64_t c, bool fitted) const {
    const A logit = i < p.rows ? logits(i, c) : recent(i - p.rows, c);
    const int64_t d = owner(i);
    return A(p.sharpness) * (logit + biases(d + 1, c)) + (fitted ? offsets(d, c) : 0);
  }

  ASH_INLINE int64_t likeliest(Warp warp, int64_t i, bool fitted) const {
    return warp.argmax(p.classes, [&](int64_t c) { return score(i, c, fitted); });
  }
};

template <class A>
void count_and_find_biases(const Labeller<A>& s, Stream stream) {
  const int64_t C = s.p.classes;
  for_each(stream, (s.p.domains + 1) * (C + 1), [=] ASH_DEVICE(int64_t item, Warp warp) {
    const int found = warp.sum(s.p.rows, [&](int64_t i) {
      const int64_t column = s.p.labels[i] < 0 ? C : s.p.labels[i];
      return int(s.weight(i) > 0 && (s.p.domain[i] + 1) * (C + 1) + column == item);
    });
    if (!warp.lane) s.p.counts[item] += found;
  });
  for_each(stream, s.p.domains + 1, [=] ASH_DEVICE(int64_t row, Warp warp) {
    const auto labels = [&](int64_t c) {
      double count = 1;
      for (int64_t d = -1; d < s.p.domains; ++d) count += s.counts(d)[c];
      return count;
    };
    const double total = warp.sum(C, labels);
    const bool adapted = row && s.begun(warp, row - 1) && s.any(warp, s.mix, row - 1);
    warp.each(C, [&](int64_t c) {
      const double share = adapted ? s.mix(row - 1, c) : labels(c) / total;
      s.biases(row, c) = s.p.prior * log(share + 0.01 / C);
    });
  });
}

// Returns the batch's row that each of the next places now holds, or -1. The clock is left alone.
template <class A>
Strided<int64_t> hold(const Labeller<A>& s, Stream stream) {
  const auto wanted = scratch<int>(stream, s.p.rows);
  for_each(stream, s.p.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const A zero = warp.sum(s.p.classes, [&](int64_t c) { return s.logits(i, c) * 0; });
    if (!warp.lane)
      wanted(i, 0) = s.owner(i) >= 0 && zero == 0;  // It is NaN unless all are finite.
  });
  const auto places = scratch<int64_t>(stream, std::min(s.p.rows, s.p.held / 2));
  for_each(stream, places.rows, [=] ASH_DEVICE(int64_t slot, Warp warp) {
    const int64_t i =
        warp.spread_over(s.p.rows, places.rows, slot, [&](int64_t k) { return wanted(k, 0); });
    if (!warp.lane) places(slot, 0) = i;
    if (i < 0) return;
    const int64_t place = uint64_t(s.p.clock[0] + slot) % s.p.held;
    warp.each(s.p.classes, [&](int64_t c) { s.recent(place, c) = s.logits(i, c); });
    if (!warp.lane) s.p.owners[place] = s.owner(i) + 1;
  });
  return places;
}

// Sets `guessed` to each domain's mean of share(row, class) over its held rows.
template <class A, class Share>
void average_held(const Labeller<A>& s, Stream stream, Share share) {
  for_each(stream, s.p.domains * s.p.classes, [=] ASH_DEVICE(int64_t item, Warp warp) {
    const int64_t d = item / s.p.classes, c = item % s.p.classes;
    const auto is_own = [&](int64_t h) { return int(s.p.owners[h] == d + 1); };
    const int size = warp.sum(s.p.held, is_own);
    const A total = warp.sum(s.p.held, [&](int64_t h) { return is_own(h) ? share(h, c) : A(0); });
    if (!warp.lane) s.guessed(d, c) = size ? total / size : 0;
    if (!warp.lane && !c) s.sizes(d, 0) = size;
  });
}

template <class A>
void refit(const Labeller<A>& s, Stream stream) {
  const int64_t C = s.p.classes, first = s.p.rows;
  const auto best = scratch<int64_t>(stream, s.p.held);
  for_each(stream, s.p.held, [=] ASH_DEVICE(int64_t h, Warp warp) {
    const int64_t c = s.p.owners[h] ? s.likeliest(warp, first + h, false) : 0;
    if (!warp.lane) best(h, 0) = c;
  });
  average_held(s, stream, [=] ASH_DEVICE(int64_t h, int64_t c) { return A(best(h, 0) == c); });
  for_each(stream, s.p.domains, [=] ASH_DEVICE(int64_t d, Warp warp) {
    const double elapsed = double(*s.p.steps - s.p.clock[1]) / s.p.total_steps;
    const double pace = elapsed * (s.begun(warp, d) ? s.p.drift : s.p.early_drift);
    const A rate = !s.any(warp, s.mix, d) || pace > 1 ? 1 : pace < 0 ? 0 : pace;
    const bool told = s.any(warp, s.told, d);
    __syncwarp();
    warp.each(told || s.sizes(d, 0) > 0 ? C : 0, [&](int64_t c) {
      s.mix(d, c) = told ? s.told(d, c) : s.mix(d, c) + rate * (s.guessed(d, c) - s.mix(d, c));
    });
  });

  const auto logs = scratch<A>(stream, s.p.held);  // of each row's sum of exponentials
  for (int round = 0; round < 2; ++round) {
    for_each(stream, s.p.held, [=] ASH_DEVICE(int64_t h, Warp warp) {
      if (!s.p.owners[h]) return;
      const A top = s.score(first + h, s.likeliest(warp, first + h, true), true);
      const A sum = warp.sum(C, [&](int64_t c) { return exp(s.score(first + h, c, true) - top); });
      if (!warp.lane) logs(h, 0) = top + log(sum);
    });
    average_held(s, stream, [=] ASH_DEVICE(int64_t h, int64_t c) {
      return exp(s.score(first + h, c, true) - logs(h, 0));
    });
    for_each(stream, s.p.domains, [=] ASH_DEVICE(int64_t d, Warp warp) {
      const auto moved = [&](int64_t c) {
        const A ratio = (s.mix(d, c) + A(1e-4)) / (s.guessed(d, c) + A(1e-4));
        return s.offsets(d, c) + (s.sizes(d, 0) > 0 ? log(ratio) : 0);
      };
      const A mean = warp.sum(C, moved) / C;
      warp.each(C, [&](int64_t c) {
        const A offset = moved(c) - mean;
        s.offsets(d, c) = offset > 15 ? 15 : offset < -15 ? -15 : offset;
      });
    });
  }
}

// Sets the biases that predictions get, and winds the clock on.
template <class A>
void publish(const Labeller<A>& s, Strided<int64_t> places, Stream stream) {
  const auto published = strided<A>(s.p.biases);
  for_each(stream, s.p.domains + 1, [=] ASH_DEVICE(int64_t row, Warp warp) {
    const int64_t C = s.p.classes, d = row - 1;
    const int64_t seen = warp.sum(C + 1, [&](int64_t c) { return s.counts(d)[c]; });
    const A unlabelled = seen ? A(s.counts(d)[C]) / seen : 0;
    const bool fitted = row && s.begun(warp, d) && s.any(warp, s.told, d);
    warp.each(C, [&](int64_t c) {
      const A own = s.biases(row, c) + (fitted ? s.offsets(d, c) / A(s.p.sharpness) : 0);
      published(row, c) = s.biases(0, c) + (own - s.biases(0, c)) * unlabelled;
    });
    if (row) return;
    const int taken = warp.sum(places.rows, [&](int64_t i) { return int(places(i, 0) >= 0); });
    if (!warp.lane) s.p.clock[0] += taken, s.p.clock[1] = *s.p.steps;
  });
}

template <class A>
void guess(const Labeller<A>& s, Stream stream) {
  const int64_t C = s.p.classes, rows = s.p.rows;
  // A key sorts a guess by its domain, then its class, and then how sure it is.
  const auto keys = scratch<int64_t>(stream, rows + s.p.held);
  for_each(stream, keys.rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    int64_t key = -1;
    if (s.owner(i) >= 0) {
      const int64_t best = s.likeliest(warp, i, true);
      const auto rival = [&](int64_t c) { return c == best ? A(-INFINITY) : s.score(i, c, true); };
      const A margin = s.score(i, best, true) - rival(warp.argmax(C, rival));
      key = (s.owner(i) * C + best) * kLevels + level_of(margin);
    }
    if (!warp.lane) keys(i, 0) = key;
  });
  const auto trust = scratch<A>(stream, rows), loss_biases = strided<A>(s.p.loss_biases);
  for_each(stream, rows, [=] ASH_DEVICE(int64_t i, Warp warp) {
    const int64_t d = s.owner(i), own = keys(i, 0), group = own / kLevels * kLevels;
    const bool labelled = s.p.labels[i] >= 0, started = d >= 0 && s.begun(warp, d);
    bool aligned = started;
    for (int64_t e = 0; labelled && !aligned && e < s.p.domains; ++e) aligned = s.begun(warp, e);
    double trusted = labelled;
    if (started) {
      const auto from = [&](int64_t key) {
        return warp.sum(s.p.held, [&](int64_t h) {
          return int(keys(rows + h, 0) >= key && keys(rows + h, 0) < group + kLevels);
        });
      };
      trusted = s.p.trust(s.since(warp, d), from(own + 1), from(group));
    }
    warp.each(C, [&](int64_t c) { loss_biases(i, c) = s.biases(d + 1, c); });
    if (warp.lane) return;
    s.p.targets[i] = started ? own / kLevels % C : labelled ? s.p.labels[i] : 0;
    s.p.aligned[i] = aligned ? s.p.domain[i] : -1, trust(i, 0) = trusted;
  });
  for_each(stream, ceil_div(rows, kWarp), [=] ASH_DEVICE(int64_t group, Warp warp) {
    const auto total = [&](bool labelled) {
      return warp.sum(rows, [&](int64_t k) {
        return trust(k, 0) > 0 && (s.p.labels[k] >= 0) == labelled ? s.weight(k) : A(0);
      });
    };
    const A guessed = total(false), labelled = total(true);
    const int64_t i = group * kWarp + warp.lane;
    if (i >= rows) return;
    const A all = s.p.labels[i] >= 0 ? labelled : guessed;
    static_cast<A*>(s.p.loss_weights)[i] = all > 0 ? trust(i, 0) * s.weight(i) / all : 0;
  });
}

template <class A>
void label(const SelfTraining& p, Stream stream) {
  const Labeller<A> s{p,
                      strided<A>(p.logits),
                      strided<A>(p.recent),
                      strided<A>(p.told),
                      strided<A>(p.mix),
                      strided<A>(p.offsets),
                      scratch<A>(stream, p.domains + 1, p.classes),
                      scratch<A>(stream, p.domains, p.classes),
                      scratch<A>(stream, p.domains)};
  count_and_find_biases(s, stream);
  const auto places = hold(s, stream);
  refit(s, stream);
  publish(s, places, stream);
  guess(s, stream);
}

}  // namespace

void run(const SelfTraining& p, Stream stream) {
  if (!p.held || !p.domains || !p.classes) p.given("recent").refuse("room for some rows");
  p.wide == kFloat64 ? label<double>(p, stream) : label<float>(p, stream);
}

}  // namespace ash::cuda
