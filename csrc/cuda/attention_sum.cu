// A block takes a tile of tokens in two phases: a warp per token for the dot products, then a
// thread per few columns for the sums over tokens. The second phase finds the tile in cache, so
// memory is read once. Tiles' softmaxes are merged afterwards, with no atomics.
#include "cuda/device.cuh"

namespace ash::cuda {

namespace {

constexpr int kTile = kAttentionTile;
static_assert(kTile == kWarp, "one warp takes a tile's softmax");

#include "attention_sum_inputs.h"

// The forward scratch: for each tile its unnormalised sum, its top score and its total weight.
template <class A>
struct Partials {
  int64_t per_row;
  A *sums, *tops, *totals;

  ASH_INLINE explicit Partials(const AttentionSumForward& p)
      : per_row((p.time + kTile - 1) / kTile),
        sums(static_cast<A*>(p.scratch)),
        tops(sums + p.batch * per_row * p.dim),
        totals(tops + p.batch * per_row) {}

  // What brings a tile's values onto the scale of the row's top score.
  ASH_INLINE A rescale(int64_t tile, A top) const {
    return totals[tile] == 0 ? A(0) : exp(tops[tile] - top);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(kThreads) pool_tiles(const AttentionSumForward p) {
  using A = Accumulator<T>;
  __shared__ A weights[kTile];
  __shared__ bool real[kTile];
  const Partials<A> partials(p);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t tile = blockIdx.x, start = tile % partials.per_row * kTile;
  const int64_t first = tile / partials.per_row * p.time + start;
  const int count = p.time - start < kTile ? p.time - start : kTile;

  for (int t = warp; t < kTile; t += kWarps) {
    const bool is_real = t < count && (!p.mask || p.mask[first + t]);
    A score = 0;
    if (is_real) {
      const T* key = key_of<T>(p, first + t);
      for (int64_t j = lane * N; j < p.key_dim; j += kWarp * N) {
        const auto keys = load<N>(key + j), query = load<N>(static_cast<const A*>(p.query) + j);
        ASH_UNROLL
        for (int i = 0; i < N; ++i) score += query[i] * tanh(keys[i]);
      }
      score = warp_sum(score);
    }
    if (lane == 0) weights[t] = score, real[t] = is_real;
  }
  __syncthreads();

  if (warp == 0) {
    const A top = warp_max(real[lane] ? weights[lane] : A(-INFINITY));
    const A weight = real[lane] ? exp(weights[lane] - top) : A(0);
    const A total = warp_sum(weight);
    weights[lane] = weight;
    if (lane < count) static_cast<A*>(p.weights)[first + lane] = weight;
    if (lane == 0) partials.tops[tile] = top, partials.totals[tile] = total;
  }
  __syncthreads();

  for (int64_t j = threadIdx.x * N; j < p.dim; j += kThreads * N) {
    Pack<A, N> sum{};
    for (int t = 0; t < count; ++t) {
      if (!real[t]) continue;
      const auto x = load<N>(static_cast<const T*>(p.x) + (first + t) * p.dim + j);
      ASH_UNROLL
      for (int i = 0; i < N; ++i) sum[i] += weights[t] * x[i];
    }
    store<N>(partials.sums + tile * p.dim + j, sum);
  }
}

// A block per row and kThreads columns. A row's blocks also share out the scaling of its weights.
template <class A>
__global__ void __launch_bounds__(kThreads) merge_tiles(const AttentionSumForward p) {
  const Partials<A> partials(p);
  const int64_t blocks_per_row = (p.dim + kThreads - 1) / kThreads;
  const int64_t row = blockIdx.x / blocks_per_row;
  const int64_t column = blockIdx.x % blocks_per_row * kThreads + threadIdx.x;
  const int64_t begin = row * partials.per_row, end = begin + partials.per_row;
  const int lane = threadIdx.x % kWarp;

  A top = -INFINITY, total = 0;
  for (int64_t tile = begin + lane; tile < end; tile += kWarp) {
    top = partials.tops[tile] > top ? partials.tops[tile] : top;
  }
  top = warp_max(top);
  for (int64_t tile = begin + lane; tile < end; tile += kWarp) {
    total += partials.totals[tile] * partials.rescale(tile, top);
  }
  total = warp_sum(total);
  const A inverse = total == 0 ? A(0) : 1 / total;

  if (column < p.dim) {
    A sum = 0;
    for (int64_t tile = begin; tile < end; ++tile) {
      sum += partials.sums[tile * p.dim + column] * partials.rescale(tile, top);
    }
    static_cast<A*>(p.pooled)[row * p.dim + column] = sum * inverse;
  }
  for (int64_t t = column; t < p.time; t += blocks_per_row * kThreads) {
    A& weight = static_cast<A*>(p.weights)[row * p.time + t];
    if (weight != 0) weight *= partials.rescale(begin + t / kTile, top) * inverse;
  }
}

// Without the second bound, ptxas spills to stay within 40 registers.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 4) backward_tiles(const AttentionSumBackward p) {
  using A = Accumulator<T>;
  __shared__ A grad_scores[kTile], weights[kTile];
  __shared__ int64_t row_starts[kTile];  // into pooled and its gradient; -1 under the mask
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t first = blockIdx.x * p.span, left = p.batch * p.time - first;
  const int count = left < p.span ? left : p.span;
  const A* grad_pooled = static_cast<const A*>(p.grad_pooled);

  for (int t = warp; t < count; t += kWarps) {
    const int64_t token = first + t, row_start = token / p.time * p.dim;
    const bool real = !p.mask || p.mask[token];
    if (lane == 0) row_starts[t] = real ? row_start : -1;
    if (!real) continue;
    A sum = 0;
    for (int64_t j = lane * N; j < p.dim; j += kWarp * N) {
      const auto x = load<N>(static_cast<const T*>(p.x) + token * p.dim + j);
      const auto pooled = load<N>(static_cast<const A*>(p.pooled) + row_start + j);
      const auto grad = load<N>(grad_pooled + row_start + j);
      ASH_UNROLL
      for (int i = 0; i < N; ++i) sum += grad[i] * (x[i] - pooled[i]);
    }
    sum = warp_sum(sum);
    if (lane == 0) {
      if (p.grad_weights) sum += static_cast<const A*>(p.grad_weights)[token];
      weights[t] = static_cast<const A*>(p.weights)[token];
      grad_scores[t] = weights[t] * sum;
    }
  }
  __syncthreads();

  const A factor = factor_of<A>(p.reverse);
  for (int64_t j = threadIdx.x * N; j < p.key_dim; j += kThreads * N) {
    const auto query = load<N>(static_cast<const A*>(p.query) + j);
    Pack<A, N> grad_query{};
    for (int t = 0; t < count; ++t) {
      const int64_t token = first + t;
      Pack<A, N> result{};
      if (row_starts[t] >= 0) {
        const auto keys = load<N>(key_of<T>(p, token) + j);
        ASH_UNROLL
        for (int i = 0; i < N; ++i) {
          const A squashed = tanh(keys[i]);
          grad_query[i] += grad_scores[t] * squashed;
          result[i] = grad_scores[t] * query[i] * (1 - squashed * squashed);
        }
        if (!p.keys) {
          const auto grad = load<N>(grad_pooled + row_starts[t] + j);
          ASH_UNROLL
          for (int i = 0; i < N; ++i) result[i] = factor * (result[i] + weights[t] * grad[i]);
        }
      } else if (p.slots) {
        continue;
      }
      const int64_t slot = p.slots ? p.slots[token] : token;
      if (p.grad_keys) store<N>(static_cast<T*>(p.grad_keys) + slot * p.key_dim + j, result);
    }
    store<N>(static_cast<A*>(p.grad_query) + blockIdx.x * p.key_dim + j, grad_query);
  }
}

// A warp per token.
template <class T, int N>
__global__ void __launch_bounds__(kThreads) spread(const AttentionSumSpread p) {
  using A = Accumulator<T>;
  const int64_t token = thread_index() / kWarp;
  if (token >= p.batch * p.time) return;
  const bool real = !p.mask || p.mask[token];
  const A factor = factor_of<A>(p.reverse), weight = static_cast<const A*>(p.weights)[token];
  const int64_t row = token / p.time, slot = p.slots ? p.slots[token] : token;
  for (int64_t j = threadIdx.x % kWarp * N; j < p.dim; j += kWarp * N) {
    Pack<A, N> result{};
    if (real) {
      const auto grad = load<N>(static_cast<const A*>(p.grad_pooled) + row * p.dim + j);
      const auto through = load<N>(static_cast<const T*>(p.through_keys) + slot * p.dim + j);
      ASH_UNROLL
      for (int i = 0; i < N; ++i) result[i] = factor * (weight * grad[i] + through[i]);
    }
    store<N>(static_cast<T*>(p.grad_x) + token * p.dim + j, result);
  }
}

}  // namespace

void run(const AttentionSumForward& p, Stream stream) {
  dispatch_width(p.dtype, {p.dim, p.key_dim}, {p.x, p.keys, p.query, p.scratch},
                 [&](auto element, auto width) {
                   using T = decltype(element);
                   launch(pool_tiles<T, decltype(width)::value>, p.batch * ceil_div(p.time, kTile),
                          kThreads, stream, p);
                   launch(merge_tiles<Accumulator<T>>, p.batch * ceil_div(p.dim, kThreads),
                          kThreads, stream, p);
                 });
}

void run(const AttentionSumBackward& p, Stream stream) {
  dispatch_width(p.dtype, {p.dim, p.key_dim},
                 {p.x, p.keys, p.query, p.pooled, p.grad_pooled, p.grad_keys, p.grad_query},
                 [&](auto element, auto width) {
                   launch(backward_tiles<decltype(element), decltype(width)::value>,
                          ceil_div(p.batch * p.time, p.span), kThreads, stream, p);
                 });
}

void run(const AttentionSumSpread& p, Stream stream) {
  dispatch_width(p.dtype, {p.dim}, {p.grad_pooled, p.through_keys, p.grad_x},
                 [&](auto element, auto width) {
                   launch(spread<decltype(element), decltype(width)::value>,
                          ceil_div(p.batch * p.time, kWarps), kThreads, stream, p);
                 });
}

}  // namespace ash::cuda
