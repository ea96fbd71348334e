// Products with a right-hand matrix that is packed once and then used many times.
//
// A recurrent step multiplies a few rows by the same weights as the step before. A BLAS call would
// pack those weights again each time, which costs more than the product itself.
#pragma once

#include "cpu/simd.h"

ASH_BEGIN_ISA

// A tile of the result lives in registers: kTileRows x kTileVectors of them.
constexpr int kTileRows = 6;
#if defined(ASH_ISA_avx512) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif

template <class T>
struct Strided {
  T* data;
  int64_t row, col;

  ASH_INLINE Strided from(int64_t i, int64_t j) const {
    return {data + i * row + j * col, row, col};
  }
};

// Interleaving the two halves log2(lanes) times transposes a square of vectors.
template <class V, std::size_t... kLane>
ASH_INLINE void transpose(V* square, std::index_sequence<kLane...>) {
  constexpr int N = sizeof...(kLane);
  ASH_UNROLL
  for (int round = 1; round < N; round *= 2) {
    V next[N];
    ASH_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const V a = square[i], b = square[i + N / 2];
      next[2 * i] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * N)...);
      next[2 * i + 1] = __builtin_shufflevector(a, b, (N / 2 + kLane / 2 + kLane % 2 * N)...);
    }
    ASH_UNROLL
    for (int i = 0; i < N; ++i) square[i] = next[i];
  }
}

// A [depth, columns] matrix, kept as panels one tile wide that are each read front to back.
template <class A>
class PackedMatrix {
  using V = Vector<A>;
  static constexpr int L = kLanes<A>;
  static constexpr int64_t kPanel = kTileVectors * L;

 public:
  PackedMatrix(int64_t most_depth, int64_t columns)
      : columns_(columns), panels_(most_depth * ceil_div(columns, kPanel) * kPanel) {}

  // One of b's strides must be 1.
  template <class T>
  void pack(Strided<const T> b, int64_t depth) {
    depth_ = depth;
    if (b.col == 1) {
      for (int64_t k = 0; k < depth; ++k) {
        for_vectors<A>(columns_, [&](int64_t j, auto lanes) {
          kWhole.store(at(k, j), lanes.load(b.data + k * b.row + j));
        });
      }
      return;
    }
    for (int64_t j = 0; j < columns_; j += L) {
      for_vectors<A>(depth, [&](int64_t k, auto lanes) {
        V square[L];
        ASH_UNROLL
        for (int i = 0; i < L; ++i) {
          square[i] = j + i < columns_ ? lanes.load(b.data + (j + i) * b.col + k) : V{};
        }
        transpose(square, std::make_index_sequence<L>{});
        A* to = at(k, j);
        ASH_UNROLL
        for (int i = 0; i < L; ++i) {
          if (k + i < depth) kWhole.store(to + i * kPanel, square[i]);
        }
      });
    }
  }

  // c = start + a * this, for `rows` rows. `start` may be c, have a row stride of 0, or be null.
  void multiply(Strided<const A> a, int64_t rows, Strided<const A> start, Strided<A> c) const {
    // Even tiles: a lone last row would stream a whole panel for a sixth of the arithmetic.
    const int64_t tiles = ceil_div(rows, kTileRows);
    for (int64_t j = 0; j < columns_; j += kPanel) {
      const int width = std::min(kPanel, columns_ - j);
      for (int64_t t = 0, i = 0; t < tiles; ++t) {
        const int height = rows / tiles + (t < rows % tiles);
        tile<kTileRows, kTileVectors>(height, width, a.from(i, 0), at(0, j),
                                      start.data ? start.from(i, j) : start, c.from(i, j));
        i += height;
      }
    }
  }

 private:
  ASH_INLINE A* at(int64_t k, int64_t j) const {
    return panels_.data + (j / kPanel * depth_ + k) * kPanel + j % kPanel;
  }

  // Finds the smallest compiled tile that covers height x width.
  template <int R, int C, class... Operands>
  void tile(int height, int width, const Operands&... operands) const {
    if constexpr (R > 1) {
      if (height < R) return tile<R - 1, C>(height, width, operands...);
    }
    if constexpr (C > 1) {
      if (width <= (C - 1) * L) return tile<R, C - 1>(height, width, operands...);
    }
    registers<R, C>(width, operands...);
  }

  template <int R, int C>
  __attribute__((noinline)) void registers(int width, const Strided<const A>& a, const A* panel,
                                           const Strided<const A>& start,
                                           const Strided<A>& c) const {
    V sums[R][C] = {};
    ASH_UNROLL
    for (int i = 0; i < R; ++i) {
      ASH_UNROLL
      for (int j = 0; j < C; ++j) __builtin_prefetch(c.data + i * c.row + j * L, 1);
    }
    const A* column = a.data;
    const int64_t a_row = a.row, a_col = a.col;
    for (int64_t k = depth_; k > 0; --k, column += a_col, panel += kPanel) {
      V b[C];
      ASH_UNROLL
      for (int j = 0; j < C; ++j) b[j] = kWhole.load(panel + j * L);
      ASH_UNROLL
      for (int i = 0; i < R; ++i) {
        const V factor = broadcast<V>(column[i * a_row]);
        ASH_UNROLL
        for (int j = 0; j < C; ++j) sums[i][j] += factor * b[j];
      }
    }
    const Lanes<true> edge{width - (C - 1) * L};
    ASH_UNROLL
    for (int i = 0; i < R; ++i) {
      ASH_UNROLL
      for (int j = 0; j < C; ++j) {
        const A* from = start.data ? start.data + i * start.row + j * L : nullptr;
        A* to = c.data + i * c.row + j * L;
        if (j < C - 1 || edge.count == L) {
          kWhole.store(to, from ? sums[i][j] + kWhole.load(from) : sums[i][j]);
        } else {
          edge.store(to, from ? sums[i][j] + edge.load(from) : sums[i][j]);
        }
      }
    }
  }

  int64_t depth_ = 0, columns_;
  Buffer<A> panels_;
};

ASH_END_ISA
