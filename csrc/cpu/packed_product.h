// Products with a right-hand matrix that is packed once and then used many times.
//
// A recurrent step multiplies a few rows by the same weights as the step before. A BLAS call would
// pack those weights again each time, which costs more than the product itself.
#pragma once

#include "cpu/simd.h"

ASH_BEGIN_ISA

// A tile of the result lives in registers: kTileRows x kTileVectors of them.
constexpr int kTileRows = 6;
#if ASH_VECTOR_BYTES == 64 || defined(__aarch64__)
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

// Lane i of the result is the sum of vector i's lanes.
template <class V, std::size_t... kLane>
ASH_INLINE V sum_each(V* vectors, std::index_sequence<kLane...>) {
  ASH_UNROLL
  for (int count = sizeof...(kLane) / 2; count > 0; count /= 2) {
    ASH_UNROLL
    for (int i = 0; i < count; ++i) {
      const V a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = __builtin_shufflevector(a, b, (2 * kLane)...) +
                   __builtin_shufflevector(a, b, (2 * kLane + 1)...);
    }
  }
  return vectors[0];
}

// c = start + a * b, where b's columns are contiguous. Packing would cost more than a few rows do.
template <class A, class T>
void multiply_unpacked(Strided<const A> a, int64_t rows, Strided<const T> b, int64_t depth,
                       int64_t columns, Strided<const A> start, Strided<A> c) {
  constexpr int L = kLanes<A>;
  for_vectors<A>(columns, [&](int64_t j, auto edge) __attribute__((noinline)) {
    const T* column[L];
    ASH_UNROLL
    for (int i = 0; i < L; ++i) column[i] = b.data + std::min(j + i, columns - 1) * b.col;
    for (int64_t row = 0; row < rows; ++row) {
      Vector<A> sums[L] = {};
      for_vectors<A>(depth, [&](int64_t k, auto lanes) __attribute__((always_inline)) {
        const auto factor = lanes.load(a.data + row * a.row + k);
        ASH_UNROLL
        for (int i = 0; i < L; ++i) sums[i] += factor * lanes.load(column[i] + k);
      });
      const auto total = sum_each(sums, std::make_index_sequence<L>{});
      edge.store(c.from(row, j).data,
                 start.data ? total + edge.load(start.from(row, j).data) : total);
    }
  });
}

// With kPairs, each float's bits hold two bf16 values that are neighbours in depth.
template <bool kPairs, class V, class A>
ASH_INLINE V multiply_add(V sum, const A* factor, V b) {
#if defined(ASH_ISA_avx512bf16)
  if constexpr (kPairs) {
    int pair;
    std::memcpy(&pair, factor, sizeof(pair));
    return (V)_mm512_dpbf16_ps((__m512)sum, (__m512bh)_mm512_set1_epi32(pair), (__m512bh)b);
  }
#endif
  return sum + broadcast<V>(*factor) * b;
}

// A [depth, columns] matrix, kept as panels one tile wide that are each read front to back.
template <class A, bool kPairs = false>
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

  // Packs 2 * depth rows of bf16, in pairs.
  void pack_pairs(Strided<const BFloat16> b, int64_t depth) {
    if (b.col != 1) {
      return pack(Strided<const float>{reinterpret_cast<const float*>(b.data), 1, b.col / 2},
                  depth);
    }
    depth_ = depth;
    for (int64_t k = 0; k < depth; ++k) {
      for_vectors<A>(columns_, [&](int64_t j, auto lanes) {
        const BFloat16* first = b.data + 2 * k * b.row + j;
        kWhole.store(at(k, j),
                     (V)((Words)lanes.load(first) >> 16 | (Words)lanes.load(first + b.row)));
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
        ASH_UNROLL
        for (int j = 0; j < C; ++j) {
          sums[i][j] = multiply_add<kPairs>(sums[i][j], column + i * a_row, b[j]);
        }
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
