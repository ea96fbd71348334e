// Brings blocks of any matrix into the layouts that a register tile reads.
//
// A tile multiplies words. A word is one value of A, or where the processor has a bf16 dot product,
// two bf16 values that are neighbours in depth, in a float's bits.
#pragma once

#include "cpu/shuffles.h"

ASH_BEGIN_ISA

// A tile of the result lives in registers: kTileRows x kTileVectors of them.
constexpr int kTileRows = 6;
#if ASH_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif

// Rows of the left operand that are multiplied together.
constexpr int64_t kBlockRows = 48;

template <class Sum>
struct Singles {
  using A = Sum;
  using V = Vector<A>;
  static constexpr int kDepth = 1;

  // The words from `at` on, of a line that has `left` more values.
  template <class T>
  static ASH_INLINE V along(const T* at, int64_t left) {
    return left >= kLanes<A> ? kWhole.load(at) : Lanes<true>{int(left)}.load(at);
  }

  // The words of neighbouring lines, given their values at each depth that a word holds.
  static ASH_INLINE V across(V first, V) { return first; }

  static ASH_INLINE V multiply_add(V sum, const A* word, V words) {
    return sum + broadcast<V>(*word) * words;
  }
};

#if defined(ASH_ISA_avx512bf16)
struct Pairs {
  using A = float;
  using V = Floats;
  static constexpr int kDepth = 2;

  template <class T>
  static ASH_INLINE V along(const T* at, int64_t left) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      return (V)_mm512_maskz_loadu_epi16(left >= 32 ? ~0u : (1u << left) - 1, at);
    } else {
      const V high = left > 16 ? Singles<A>::along(at + 16, left - 16) : V{};
      return (V)_mm512_cvtne2ps_pbh((__m512)high, (__m512)Singles<A>::along(at, left));
    }
  }

  static ASH_INLINE V across(V first, V second) {
    const Words interleaved =
        (Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}) * 0x10001;
    return (V)_mm512_permutexvar_epi16((__m512i)(interleaved + (16 << 16)),
                                       (__m512i)_mm512_cvtne2ps_pbh((__m512)second, (__m512)first));
  }

  static ASH_INLINE V multiply_add(V sum, const A* word, V words) {
    int pair;
    std::memcpy(&pair, word, sizeof(pair));
    return (V)_mm512_dpbf16_ps((__m512)sum, (__m512bh)_mm512_set1_epi32(pair), (__m512bh)words);
  }
};

template <class T>
using WordOf = std::conditional_t<std::is_same_v<T, BFloat16>, Pairs, Singles<Accumulator<T>>>;
#else
template <class T>
using WordOf = Singles<Accumulator<T>>;
#endif

struct Range {
  int64_t begin, size;

  // One of `parts` nearly equal parts, cut at multiples of `unit`.
  Range part(int64_t i, int64_t parts, int64_t unit) const {
    const int64_t units = ceil_div(size, unit), first = units * i / parts * unit;
    return {begin + first, std::min(size, units * (i + 1) / parts * unit) - first};
  }
};

// Copies lines of a matrix that each lie at one depth, as rows of words that are `pitch` apart.
template <class Word>
void copy_across(const Matrix& from, Range depth, Range span, typename Word::A* to, int64_t pitch) {
  constexpr int kAhead = 16;  // lines; the processor does not foresee such long strides
  dispatch_within<typename Word::A>(from.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int L = kLanes<T>;
    // Local copies, which the compiler knows that no store can change.
    const Matrix lines = from;
    const int64_t first = depth.begin, end = first + depth.size, left = span.begin;
    const int64_t whole = span.size / L * L, apart = pitch;
    const Lanes<true> edge{int(span.size - whole)};
    auto* row = to;
    for (int64_t k = first; k < end; k += Word::kDepth, row += apart) {
      const bool paired = Word::kDepth == 2 && k + 1 < end;
      const T *upper = lines.line<T>(k) + left, *lower = lines.line<T>(k + paired) + left;
      const T* soon = lines.line<T>(std::min(k + kAhead, end - 1)) + left;
      const auto copy = [&](int64_t i, auto lanes) __attribute__((always_inline)) {
        __builtin_prefetch(soon + i);
        if (Word::kDepth == 2) __builtin_prefetch(soon + lines.pitch + i);
        const Vector<T> next = paired ? lanes.load(lower + i) : Vector<T>{};
        kWhole.store(row + i, Word::across(lanes.load(upper + i), next));
      };
      for (int64_t i = 0; i < whole; i += L) copy(i, kWhole);
      if (edge.count) copy(whole, edge);
    }
  });
}

// Up to kBlockRows rows of the left operand. Word k of row i is `rows[i][k * step]`.
template <class Word>
struct LeftBlock {
  using A = typename Word::A;
  const A* rows[kBlockRows];
  int64_t count, step;

  // The memory that a block of this depth needs.
  static constexpr int64_t space(int64_t depth) {
    return kBlockRows * ceil_div(depth, Word::kDepth * kLanes<A>) * kLanes<A>;
  }

  static bool is_read_in_place(const Matrix& a) {
    return !a.transposed && Word::kDepth == 1 && a.dtype == kDType<A>;
  }

  LeftBlock(const Matrix& a, Range lines, Range depth, A* memory) : count(lines.size), step(1) {
    if (is_read_in_place(a)) {
      for (int64_t i = 0; i < count; ++i) rows[i] = a.line<A>(lines.begin + i) + depth.begin;
    } else if (a.transposed) {  // Far-apart columns would evict one another from the cache.
      copy_across<Word>(a, depth, lines, memory, step = kBlockRows);
      for (int64_t i = 0; i < count; ++i) rows[i] = memory + i;
    } else {
      dispatch_within<A>(a.dtype, [&](auto element) {
        for (int64_t i = 0; i < count; ++i) {
          const auto* line = a.line<decltype(element)>(lines.begin + i) + depth.begin;
          rows[i] = memory;
          for (int64_t k = 0; k < depth.size; k += Word::kDepth * kLanes<A>, memory += kLanes<A>) {
            kWhole.store(memory, Word::along(line + k, depth.size - k));
          }
        }
      });
    }
  }
};

// A block of the right operand, as panels at most a tile wide that are each read front to back.
template <class Word>
struct RightBlock {
  using A = typename Word::A;
  static constexpr int L = kLanes<A>;
  A* memory;
  int64_t words, columns, panels;

  static constexpr int64_t space(int64_t depth, int64_t columns) {
    return ceil_div(depth, Word::kDepth) * ceil_div(columns, L) * L;
  }

  // Panels are even: a lone last vector would load as much as it multiplies.
  Range panel(int64_t i) const { return Range{0, columns}.part(i, panels, L); }
  A* start(Range panel) const { return memory + panel.begin * words; }

  RightBlock(const Matrix& b, Range depth, Range span, A* memory)
      : memory(memory),
        words(ceil_div(depth.size, Word::kDepth)),
        columns(span.size),
        panels(ceil_div(columns, kTileVectors * L)) {
    for (int64_t i = 0; i < panels; ++i) {
      const Range own = panel(i), source{span.begin + own.begin, own.size};
      const int64_t pitch = ceil_div(own.size, L) * L;
      if (!b.transposed) {
        copy_across<Word>(b, depth, source, start(own), pitch);
        continue;
      }
      dispatch_within<A>(b.dtype, [&](auto element) {
        for (int64_t j = 0; j < own.size; j += L) {
          turn(b.line<decltype(element)>(source.begin + j) + depth.begin, b.pitch,
               std::min<int64_t>(L, own.size - j), depth.size, start(own) + j, pitch);
        }
      });
    }
  }

 private:
  // Transposes up to a vector's worth of lines. The last is repeated to fill the vector.
  template <class T>
  __attribute__((noinline)) void turn(const T* from, int64_t apart, int64_t lines, int64_t depth,
                                      A* to, int64_t pitch) const {
    const auto square_at = [&](int64_t k, int64_t left) __attribute__((always_inline)) {
      typename Word::V square[L];
      const T* line = from + k;
      ASH_UNROLL
      for (int i = 0; i < L; ++i, line += i < lines ? apart : 0)
        square[i] = Word::along(line, left);
      transpose(square, std::make_index_sequence<L>{});
      ASH_UNROLL
      for (int i = 0; i < L; ++i, to += pitch) {
        if (i * Word::kDepth < left) kWhole.store(to, square[i]);
      }
    };
    constexpr int kSide = Word::kDepth * L;
    int64_t k = 0;
    for (; k + kSide <= depth; k += kSide) square_at(k, kSide);
    if (k < depth) square_at(k, depth - k);
  }
};

ASH_END_ISA
