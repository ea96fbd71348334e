#include "attention_sum.h"

#include "cpu/activations.h"

ASH_BEGIN_ISA

namespace {

#include "attention_sum_inputs.h"

// Leaves the scores of tokens [begin, end) in p.weights. Padding gets -inf, whose exp is zero.
template <class T>
void score(const AttentionSumForward p, int64_t begin, int64_t end) {
  using A = Accumulator<T>;
  const A* query = static_cast<const A*>(p.query);
  A* scores = static_cast<A*>(p.weights);
  for (int64_t token = begin; token < end; ++token) {
    scores[token] = -std::numeric_limits<A>::infinity();
    if (p.mask && !p.mask[token]) continue;
    const T* key = key_of<T>(p, token);
    Vector<T> sum{};
    for_vectors<T>(p.key_dim, [&](int64_t i, auto lanes) {
      sum += lanes.load(query + i) * tanh(lanes.load(key + i));
    });
    scores[token] = sum_lanes(sum);
  }
}

// Turns one row's scores into weights, and sums its tokens by them.
template <class T>
void pool(const AttentionSumForward p, int64_t row) {
  using A = Accumulator<T>;
  A* weights = static_cast<A*>(p.weights) + row * p.time;
  A* pooled = static_cast<A*>(p.pooled) + row * p.dim;
  const bool* mask = p.mask ? p.mask + row * p.time : nullptr;

  A top = std::numeric_limits<A>::lowest();
  for (int64_t t = 0; t < p.time; ++t) top = std::max(top, weights[t]);
  Vector<T> sum{};
  for_vectors<A>(p.time, [&](int64_t t, auto lanes) {
    lanes.store(weights + t, exp(lanes.load(weights + t) - top));
    sum += lanes.load(weights + t);
  });
  const A inverse = 1 / sum_lanes(sum);

  std::fill_n(pooled, p.dim, A(0));
  for (int64_t t = 0; t < p.time; ++t) {
    if (mask && !mask[t]) continue;
    const A weight = weights[t] *= inverse;
    const T* x = static_cast<const T*>(p.x) + (row * p.time + t) * p.dim;
    for_vectors<T>(p.dim, [&](int64_t i, auto lanes) {
      lanes.store(pooled + i, lanes.load(pooled + i) + weight * lanes.load(x + i));
    });
  }
}

template <class T>
void backward_part(const AttentionSumBackward p, int64_t part) {
  using A = Accumulator<T>;
  const A* query = static_cast<const A*>(p.query);
  const A factor = factor_of<A>(p.reverse);
  A* grad_query = static_cast<A*>(p.grad_query) + part * p.key_dim;
  std::fill_n(grad_query, p.key_dim, A(0));

  const int64_t end = std::min(p.batch * p.time, (part + 1) * p.span);
  for (int64_t token = part * p.span; token < end; ++token) {
    T* grad_key = static_cast<T*>(p.grad_keys);
    if (p.mask && !p.mask[token]) {
      if (grad_key && !p.slots) std::fill_n(grad_key + token * p.key_dim, p.key_dim, T{});
      continue;
    }
    if (grad_key) grad_key += (p.slots ? p.slots[token] : token) * p.key_dim;
    const T* x = static_cast<const T*>(p.x) + token * p.dim;
    const T* key = key_of<T>(p, token);
    const A* pooled = static_cast<const A*>(p.pooled) + token / p.time * p.dim;
    const A* grad = static_cast<const A*>(p.grad_pooled) + token / p.time * p.dim;

    Vector<T> sum{};
    for_vectors<T>(p.dim, [&](int64_t i, auto lanes) {
      sum += lanes.load(grad + i) * (lanes.load(x + i) - lanes.load(pooled + i));
    });
    const A weight = static_cast<const A*>(p.weights)[token];
    const A direct = p.grad_weights ? static_cast<const A*>(p.grad_weights)[token] : 0;
    const A grad_score = weight * (sum_lanes(sum) + direct);

    for_vectors<T>(p.key_dim, [&](int64_t i, auto lanes) {
      const auto squashed = tanh(lanes.load(key + i));
      lanes.store(grad_query + i, lanes.load(grad_query + i) + grad_score * squashed);
      auto result = grad_score * lanes.load(query + i) * (1 - squashed * squashed);
      if (!p.keys) result = factor * (result + weight * lanes.load(grad + i));
      if (grad_key) lanes.store(grad_key + i, result);
    });
  }
}

template <class T>
void spread(const AttentionSumSpread p, int64_t begin, int64_t end) {
  using A = Accumulator<T>;
  const A factor = factor_of<A>(p.reverse);
  for (int64_t token = begin; token < end; ++token) {
    T* grad_x = static_cast<T*>(p.grad_x) + token * p.dim;
    if (p.mask && !p.mask[token]) {
      std::fill_n(grad_x, p.dim, T{});
      continue;
    }
    const A weight = static_cast<const A*>(p.weights)[token];
    const A* grad = static_cast<const A*>(p.grad_pooled) + token / p.time * p.dim;
    const T* through =
        static_cast<const T*>(p.through_keys) + (p.slots ? p.slots[token] : token) * p.dim;
    for_vectors<T>(p.dim, [&](int64_t i, auto lanes) {
      lanes.store(grad_x + i, factor * (weight * lanes.load(grad + i) + lanes.load(through + i)));
    });
  }
}

}  // namespace

int64_t run(const RealTokens& p) {
  int64_t count = 0;
  for (int64_t token = 0; token < p.size; ++token) {
    p.slots[token] = count;
    p.real[count] = token;
    count += p.mask[token];
  }
  return count;
}

void run(const AttentionSumForward& p) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const double row_cycles = double(p.time) * (p.key_dim + p.dim) / 2;
    // With few rows, scoring (most of the work) is shared out by token. Otherwise a row is pooled
    // straight after it is scored, while it is in cache.
    const bool by_token = p.batch < 2 * threads_for(p.batch * row_cycles);
    if (by_token) {
      parallel_ranges(p.batch * p.time, p.key_dim,
                      [&](int64_t begin, int64_t end) { score<T>(p, begin, end); });
    }
    parallel_ranges(p.batch, row_cycles, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (!by_token) score<T>(p, row * p.time, (row + 1) * p.time);
        pool<T>(p, row);
      }
    });
  });
}

void run(const AttentionSumBackward& p) {
  const int64_t tokens = p.batch * p.time;
  dispatch(p.dtype, [&](auto element) {
    parallel(ceil_div(tokens, p.span), threads_for(double(tokens) * p.key_dim),
             [&](int64_t part) { backward_part<decltype(element)>(p, part); });
  });
}

void run(const AttentionSumSpread& p) {
  dispatch(p.dtype, [&](auto element) {
    parallel_ranges(p.batch * p.time, p.dim / 4.0,
                    [&](int64_t begin, int64_t end) { spread<decltype(element)>(p, begin, end); });
  });
}

ASH_END_ISA
