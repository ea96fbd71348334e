// Two ways to launch a lambda, from which the kernels for small batches are put together.
//
// Such batches give a GPU so little to do that the number of launches decides their time. Sums are
// taken in a fixed order, so results repeat exactly.
#pragma once

#include "cuda/device.cuh"

namespace ash::cuda {

// The 32 threads that share one item. All of them must make the same calls.
struct Warp {
  int lane;

  template <class Body>
  ASH_INLINE void each(int64_t count, Body body) const {
    for (int64_t i = lane; i < count; i += kWarp) body(i);
  }

  template <class Term>
  ASH_INLINE auto sum(int64_t count, Term term) const {
    decltype(term(0)) total = 0;
    for (int64_t i = lane; i < count; i += kWarp) total += term(i);
    return warp_sum(total);
  }

  // The first place of the largest value; or 0, if all are NaN or minus infinity.
  template <class Value>
  ASH_INLINE int64_t argmax(int64_t count, Value value) const {
    decltype(value(0)) top = -INFINITY;
    int64_t place = 0;
    each(count, [&](int64_t i) {
      if (value(i) > top) top = value(i), place = i;
    });
    return -warp_max(top == warp_max(top) ? -place : -count);
  }

  // Where `slots` rows are taken evenly from the chosen ones, the row that goes in this slot. It is
  // -1 if they have run out.
  template <class Chosen>
  ASH_INLINE int64_t spread_over(int64_t rows, int64_t slots, int64_t slot, Chosen chosen) const {
    const auto count_of = [&](int64_t begin, int64_t end) {
      return sum(end - begin, [&](int64_t i) { return int(chosen(begin + i)); });
    };
    const int64_t count = count_of(0, rows);
    int64_t wanted = count <= slots ? slot : slot * count / slots, place = 0;
    if (wanted >= count) return -1;
    for (int64_t beyond = rows; beyond - place > 1;) {
      const int64_t middle = (place + beyond) / 2, passed = count_of(place, middle);
      if (passed > wanted) beyond = middle;
      if (passed <= wanted) place = middle, wanted -= passed;
    }
    return place;
  }
};

template <class Body>
struct Items {
  int64_t count;
  Body body;
};

template <class Body>
__global__ void __launch_bounds__(kThreads) by_warps(const Items<Body> items) {
  const int64_t item = thread_index() / kWarp;
  if (item < items.count) items.body(item, Warp{int(threadIdx.x % kWarp)});
}

// Runs body(item, warp) for each item.
template <class Body>
void for_each(Stream stream, int64_t count, Body body) {
  launch(by_warps<Body>, ceil_div(count, kWarps), kThreads, stream, Items<Body>{count, body});
}

// A matrix of any strides.
template <class A>
struct Strided {
  A* data;
  int64_t rows, columns, down, across;

  ASH_INLINE A& operator()(int64_t row, int64_t column) const {
    return data[row * down + column * across];
  }
  Strided flipped() const { return {data, columns, rows, across, down}; }
};

template <class A>
Strided<A> strided(const Matrix& dense) {
  return {static_cast<A*>(dense.data), dense.rows, dense.columns, dense.pitch, 1};
}

// Uninitialised memory for the launches of this call.
template <class A>
Strided<A> scratch(Stream stream, int64_t rows, int64_t columns = 1) {
  return {static_cast<A*>(stream.allocate(rows * columns * sizeof(A))), rows, columns, columns, 1};
}

enum Pairing { kDot, kSquaredDistance };
constexpr int kTile = 32;

template <class A, class Finish>
struct Pairs {
  Strided<A> a, b;
  Finish finish;
};

template <Pairing Kind, class A, class Finish>
__global__ void __launch_bounds__(kThreads) by_tiles(const Pairs<A, Finish> p) {
  __shared__ A tiles[2][kTile][kTile + 1];
  const int64_t across = (p.b.rows + kTile - 1) / kTile;
  const int64_t top = blockIdx.x / across * kTile, left = blockIdx.x % across * kTile;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  A sums[kTile / kWarps] = {};
  for (int64_t start = 0; start < p.a.columns; start += kTile) {
    const auto fill = [&](A(&tile)[kTile][kTile + 1], const Strided<A>& from, int64_t first) {
      for (int line = warp; line < kTile; line += kWarps) {
        // Neighbouring lanes read neighbouring addresses, whichever way the matrix lies.
        const int row = from.across == 1 ? line : lane, k = from.across == 1 ? lane : line;
        const bool inside = first + row < from.rows && start + k < from.columns;
        tile[row][k] = inside ? from(first + row, start + k) : 0;
      }
    };
    fill(tiles[0], p.a, top), fill(tiles[1], p.b, left);
    __syncthreads();
    for (int k = 0; k < kTile; ++k) {
      ASH_UNROLL
      for (int i = 0; i < kTile / kWarps; ++i) {
        const A a = tiles[0][warp + i * kWarps][k], b = tiles[1][lane][k];
        sums[i] += Kind == kDot ? a * b : (a - b) * (a - b);
      }
    }
    __syncthreads();
  }
  ASH_UNROLL
  for (int i = 0; i < kTile / kWarps; ++i) {
    const int64_t row = top + warp + i * kWarps;
    if (row < p.a.rows && left + lane < p.b.rows) p.finish(row, left + lane, sums[i]);
  }
}

// Runs finish(i, j, value), with the dot product or squared distance of a's row i and b's row j.
template <Pairing Kind, class A, class Finish>
void for_pairs(Stream stream, Strided<A> a, Strided<A> b, Finish finish) {
  launch(by_tiles<Kind, A, Finish>, ceil_div(a.rows, kTile) * ceil_div(b.rows, kTile), kThreads,
         stream, Pairs<A, Finish>{a, b, finish});
}

template <class A>
struct Store {
  Strided<A> to;
  ASH_INLINE void operator()(int64_t row, int64_t column, A value) const {
    to(row, column) = value;
  }
};

// out = a b^T
template <class A>
void multiply(Stream stream, Strided<A> a, Strided<A> b, Strided<A> out) {
  for_pairs<kDot>(stream, a, b, Store<A>{out});
}

// The weighted mean and variance of one column.
template <class A>
struct Moments {
  A mean, variance;

  template <class Weight>
  ASH_INLINE Moments(Warp warp, const Strided<A>& x, int64_t column, Weight weight) {
    const A total = warp.sum(x.rows, weight);
    const auto average = [&](auto value) {
      const auto term = [&](int64_t i) { return weight(i) > 0 ? weight(i) * value(i) : A(0); };
      return total > 0 ? warp.sum(x.rows, term) / total : A(0);
    };
    mean = average([&](int64_t i) { return x(i, column); });
    variance = average([&](int64_t i) { return (x(i, column) - mean) * (x(i, column) - mean); });
  }
};

// Each lane of a warp holds one domain.
inline void check_domains(int64_t domains) {
  if (domains > kWarp) throw std::invalid_argument("the CUDA kernel takes at most 32 domains");
}

}  // namespace ash::cuda
