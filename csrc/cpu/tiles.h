// The innermost loops of a matrix product.
#pragma once

#include "cpu/operands.h"

ASH_BEGIN_ISA

// Where a block's product goes: on top of what the rows hold, of a bias, or of nothing.
template <class A>
struct Target {
  A* rows[kBlockRows];
  bool add = false;
  const A* bias = nullptr;

  template <class IO>
  ASH_INLINE void store(int64_t row, int64_t column, Vector<A> sum, IO io) const {
    A* to = rows[row] + column;
    io.store(to, add ? sum + io.load(to) : bias ? sum + io.load(bias + column) : sum);
  }
};

template <int R, int C, class Word, class A>
__attribute__((noinline)) void multiply_tile(const LeftBlock<Word>& a, int64_t top,
                                             const RightBlock<Word>& b, Range panel,
                                             const Target<A>& c) {
  constexpr int L = kLanes<A>;
  Vector<A> sums[R][C] = {};
  const A* rows[R];
  ASH_UNROLL
  for (int i = 0; i < R; ++i) {
    rows[i] = a.rows[top + i];
    ASH_UNROLL
    for (int j = 0; j < C; ++j) __builtin_prefetch(c.rows[top + i] + panel.begin + j * L, 1);
  }
  const A* words = b.start(panel);
  for (int64_t k = 0, step = a.step, end = b.words * step; k < end; k += step, words += C * L) {
    Vector<A> loaded[C];
    ASH_UNROLL
    for (int j = 0; j < C; ++j) loaded[j] = kWhole.load(words + j * L);
    ASH_UNROLL
    for (int i = 0; i < R; ++i) {
      ASH_UNROLL
      for (int j = 0; j < C; ++j)
        sums[i][j] = Word::multiply_add(sums[i][j], rows[i] + k, loaded[j]);
    }
  }
  const Lanes<true> edge{int(panel.size) - (C - 1) * L};
  ASH_UNROLL
  for (int i = 0; i < R; ++i) {
    ASH_UNROLL
    for (int j = 0; j < C; ++j) {
      if (j < C - 1 || edge.count == L) {
        c.store(top + i, panel.begin + j * L, sums[i][j], kWhole);
      } else {
        c.store(top + i, panel.begin + j * L, sums[i][j], edge);
      }
    }
  }
}

// Finds the compiled tile of this height and the panel's width.
template <int R, int C, class Word, class A>
ASH_INLINE void multiply_fitting(int64_t height, const LeftBlock<Word>& a, int64_t top,
                                 const RightBlock<Word>& b, Range panel, const Target<A>& c) {
  if constexpr (R > 1 && C == kTileVectors) {
    if (height < R) return multiply_fitting<R - 1, C>(height, a, top, b, panel, c);
  }
  if constexpr (C > 1) {
    if (panel.size <= (C - 1) * kLanes<A>) {
      return multiply_fitting<R, C - 1>(height, a, top, b, panel, c);
    }
  }
  multiply_tile<R, C>(a, top, b, panel, c);
}

template <class Word, class A>
void multiply(const LeftBlock<Word>& a, const RightBlock<Word>& b, const Target<A>& c,
              bool last_panel_first = false) {
  // Even tiles: a lone last row would stream a whole panel for a sixth of the arithmetic.
  const int count = a.count, tiles = ceil_div(count, kTileRows);
  const int height = count / tiles, taller = count % tiles;
  for (int64_t i = 0; i < b.panels; ++i) {
    const Range panel = b.panel(last_panel_first ? b.panels - 1 - i : i);
    for (int tile = 0, top = 0; tile < tiles; top += height + (tile++ < taller)) {
      multiply_fitting<kTileRows, kTileVectors>(height + (tile < taller), a, top, b, panel, c);
    }
  }
}

// R rows' dot products with a vector's worth of columns, R at a time, so that they fill one vector.
template <int R, class A, class T>
__attribute__((noinline)) void dot_tile(const LeftBlock<Singles<A>>& a, int64_t top,
                                        const T* const* columns, int64_t depth, A* results) {
  constexpr int L = kLanes<A>, C = L / R;
  for (int left = 0; left < L; left += C) {
    Vector<A> sums[L] = {};
    for_vectors<A>(depth, [&](int64_t k, auto lanes) __attribute__((always_inline)) {
      Vector<A> rows[R];
      ASH_UNROLL
      for (int i = 0; i < R; ++i) rows[i] = lanes.load(a.rows[top + i] + k);
      ASH_UNROLL
      for (int j = 0; j < C; ++j) {
        const Vector<A> column = lanes.load(columns[left + j] + k);
        ASH_UNROLL
        for (int i = 0; i < R; ++i) sums[i * C + j] += rows[i] * column;
      }
    });
    const Vector<A> totals = sum_each(sums, std::make_index_sequence<L>{});
    ASH_UNROLL
    for (int i = 0; i < L; ++i) results[i / C * L + left + i % C] = totals[i];
  }
}

// For a transposed b, where packing it would cost more than a few rows do.
template <class A>
void multiply_unpacked(const LeftBlock<Singles<A>>& a, const Matrix& b, Range depth, Range span,
                       const Target<A>& c) {
  constexpr int L = kLanes<A>, kMostRows = L >= 16 ? 4 : 2;
  dispatch_within<A>(b.dtype, [&](auto element) {
    using T = decltype(element);
    for_vectors<A>(span.size, [&](int64_t j, auto edge) {
      const T* columns[L];
      for (int i = 0; i < L; ++i) {
        columns[i] = b.line<T>(span.begin + std::min(j + i, span.size - 1)) + depth.begin;
      }
      A results[kMostRows * L];
      for (int64_t top = 0, rows; top < a.count; top += rows) {
        const int64_t left = a.count - top;
        rows = left >= kMostRows ? kMostRows : std::min<int64_t>(left, 2);
        const auto tile = rows == 1   ? dot_tile<1, A, T>
                          : rows == 2 ? dot_tile<2, A, T>
                                      : dot_tile<kMostRows, A, T>;
        tile(a, top, columns, depth.size, results);
        for (int i = 0; i < rows; ++i) c.store(top + i, j, kWhole.load(results + i * L), edge);
      }
    });
  });
}

ASH_END_ISA
