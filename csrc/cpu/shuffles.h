// Rearrangements of a square of vectors.
#pragma once

#include "cpu/simd.h"

ASH_BEGIN_ISA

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

ASH_END_ISA
