// Vectors for one instruction set. The build compiles each CPU kernel once per set, as ASH_ISA.
//
// The set is switched on by a pragma, after all library headers, and not by a compiler flag: with a
// flag, the linker could keep the AVX-512 copy of some std:: function for every caller.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <new>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/threads.h"

#if defined(ASH_ISA_avx512bf16)
#define ASH_TARGET "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,bmi2"
#define ASH_VECTOR_BYTES 64
#elif defined(ASH_ISA_avx512)
#define ASH_TARGET "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,bmi2"
#define ASH_VECTOR_BYTES 64
#elif defined(ASH_ISA_avx2)
#define ASH_TARGET "avx2,fma"
#define ASH_VECTOR_BYTES 32
#else
#define ASH_VECTOR_BYTES 16
#endif

#define ASH_PRAGMA_(text) _Pragma(#text)
#define ASH_PRAGMA(text) ASH_PRAGMA_(text)
#if !defined(ASH_TARGET)
#define ASH_PUSH_TARGET
#define ASH_POP_TARGET
#elif defined(__clang__)
#include <immintrin.h>
#define ASH_PUSH_TARGET \
  ASH_PRAGMA(clang attribute push(__attribute__((target(ASH_TARGET))), apply_to = function))
#define ASH_POP_TARGET ASH_PRAGMA(clang attribute pop)
#else
#include <immintrin.h>
#define ASH_PUSH_TARGET ASH_PRAGMA(GCC push_options) ASH_PRAGMA(GCC target(ASH_TARGET))
#define ASH_POP_TARGET ASH_PRAGMA(GCC pop_options)
#endif

// clang-format off
#define ASH_BEGIN_ISA ASH_PUSH_TARGET namespace ash::ASH_ISA {
#define ASH_END_ISA } ASH_POP_TARGET
// clang-format on
#define ASH_INLINE inline __attribute__((always_inline))
#define ASH_UNROLL ASH_PRAGMA(GCC unroll 16)

ASH_BEGIN_ISA

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

template <class Body>
void dispatch(DType dtype, Body body) {
  dispatch_dtype<BFloat16, Float16>(dtype, body);
}

// The same, over the types that are computed in A.
template <class A, class Body>
void dispatch_within(DType dtype, Body body) {
  dispatch(dtype, [&](auto element) {
    if constexpr (std::is_same_v<Accumulator<decltype(element)>, A>) body(element);
  });
}

typedef float Floats __attribute__((vector_size(ASH_VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(ASH_VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(ASH_VECTOR_BYTES)));
typedef uint64_t Longs __attribute__((vector_size(ASH_VECTOR_BYTES)));
typedef uint16_t Shorts __attribute__((vector_size(ASH_VECTOR_BYTES / 2)));

// The vector in which elements of T are computed.
template <class T>
using Vector = std::conditional_t<std::is_same_v<T, double>, Doubles, Floats>;
template <class A>
constexpr DType kDType = std::is_same_v<A, double> ? kFloat64 : kFloat32;
template <class T>
constexpr int kLanes = ASH_VECTOR_BYTES / sizeof(Accumulator<T>);

template <class V, class A>
ASH_INLINE V broadcast(A value) {
  return value - V{};
}

ASH_INLINE Floats widen(Shorts bits, BFloat16) {
#if ASH_VECTOR_BYTES == 64  // GCC 12 would convert the two halves one by one.
  return (Floats)((Words)_mm512_maskz_cvtepu16_epi32(0xffff, (__m256i)bits) << 16);
#else
  return (Floats)(__builtin_convertvector(bits, Words) << 16);
#endif
}

ASH_INLINE Shorts narrow(Floats value, BFloat16) {
#if defined(ASH_ISA_avx512bf16)
  constexpr int kSubnormal = 0x20;  // which the instruction would flush to zero
  if (__builtin_expect(!_mm512_fpclass_ps_mask((__m512)value, kSubnormal), true)) {
    return (Shorts)_mm512_cvtneps_pbh((__m512)value);
  }
#endif
  const Words bits = (Words)value;
  const Words nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_convertvector(value == value ? nearest_even : Words{} + 0x7fc0, Shorts);
}

ASH_INLINE Floats widen(Shorts bits, Float16) {
  const Words half = __builtin_convertvector(bits, Words), size = half & 0x7fff;
  const Words subnormal = (Words)((Floats)(size | 0x3f000000) - 0.5f);
  const Words normal = (size << 13) + (112 << 23), special = size << 13 | 0x7f800000;
  return (Floats)((size < 0x400    ? subnormal
                   : size < 0x7c00 ? normal
                                   : special) |
                  (half ^ size) << 16);
}

ASH_INLINE Shorts narrow(Floats value, Float16) {
  const Words bits = (Words)value, size = bits & 0x7fffffff;
  // Beside 0.5 a float's last place is 2^-24, so the addition rounds as a subnormal half does.
  const Words subnormal = (Words)((Floats)size + 0.5f) - 0x3f000000;
  const Words normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Words special = size > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  const Words half = size < (113 << 23) ? subnormal : size < (143 << 23) ? normal : special;
  return __builtin_convertvector(half | (bits ^ size) >> 16, Shorts);
}

// Moves whole vectors, or with kPartial only their first `count` lanes; the rest load as zero.
template <bool kPartial>
struct Lanes {
  int count;

  template <class T>
  ASH_INLINE Vector<T> load(const T* from) const {
    if constexpr (sizeof(T) == 2) {
      return widen(read<Shorts>(from), T{});
    } else {
      return read<Vector<T>>(from);
    }
  }

  template <class T>
  ASH_INLINE void store(T* to, Vector<T> value) const {
    if constexpr (sizeof(T) == 2) {
      write(to, narrow(value, T{}));
    } else {
      write(to, value);
    }
  }

 private:
#if ASH_VECTOR_BYTES == 32
  template <class T>
  ASH_INLINE __m256i words_of() const {
    return (__m256i)(Words{0, 1, 2, 3, 4, 5, 6, 7} < uint32_t(count * sizeof(T) / 4));
  }
#endif

  template <class Raw, class T>
  ASH_INLINE Raw read(const T* from) const {
#if ASH_VECTOR_BYTES == 64
    if constexpr (kPartial && sizeof(T) == 2) {
      return (Raw)_mm256_maskz_loadu_epi16((1u << count) - 1, from);
    } else if constexpr (kPartial) {
      return (Raw)_mm512_maskz_loadu_epi32((1u << count * sizeof(T) / 4) - 1, from);
    }
#elif ASH_VECTOR_BYTES == 32
    if constexpr (kPartial && sizeof(T) > 2) {
      return (Raw)_mm256_maskload_ps(reinterpret_cast<const float*>(from), words_of<T>());
    }
#endif
    Raw raw{};
    std::memcpy(&raw, from, kPartial ? count * sizeof(T) : sizeof(Raw));
    return raw;
  }

  template <class Raw, class T>
  ASH_INLINE void write(T* to, Raw raw) const {
#if ASH_VECTOR_BYTES == 64
    if constexpr (kPartial && sizeof(T) == 2) {
      return _mm256_mask_storeu_epi16(to, (1u << count) - 1, (__m256i)raw);
    } else if constexpr (kPartial) {
      return _mm512_mask_storeu_epi32(to, (1u << count * sizeof(T) / 4) - 1, (__m512i)raw);
    }
#elif ASH_VECTOR_BYTES == 32
    if constexpr (kPartial && sizeof(T) > 2) {
      return _mm256_maskstore_ps(reinterpret_cast<float*>(to), words_of<T>(), (__m256)raw);
    }
#endif
    // A typed store, unlike memcpy, tells the compiler that sizes and pointers are unchanged.
    typedef Raw Unaligned __attribute__((aligned(sizeof(T))));
    if constexpr (kPartial) {
      std::memcpy(static_cast<void*>(to), &raw, count * sizeof(T));
    } else {
      *reinterpret_cast<Unaligned*>(to) = raw;
    }
  }
};

constexpr Lanes<false> kWhole{};

// Calls body(index, lanes) for each vector of [0, size).
template <class T, class Body>
ASH_INLINE void for_vectors(int64_t size, Body body) {
  int64_t index = 0;
  for (; index + kLanes<T> <= size; index += kLanes<T>) body(index, kWhole);
  if (index < size) body(index, Lanes<true>{static_cast<int>(size - index)});
}

template <int kShift, class V, std::size_t... kLane>
ASH_INLINE auto fold_lanes(V v, std::index_sequence<kLane...> lanes) {
  if constexpr (kShift == 0) {
    return v[0];
  } else {
    return fold_lanes<kShift / 2>(v + __builtin_shufflevector(v, v, (kLane ^ kShift)...), lanes);
  }
}

template <class V>
ASH_INLINE auto sum_lanes(V v) {
  constexpr int kCount = sizeof(v) / sizeof(v[0]);
  return fold_lanes<kCount / 2>(v, std::make_index_sequence<kCount>{});
}

template <class T>
ASH_INLINE Accumulator<T> dot(const T* a, const T* b, int64_t size) {
  Vector<T> sum{};
  for_vectors<T>(size,
                 [&](int64_t i, auto lanes) { sum += lanes.load(a + i) * lanes.load(b + i); });
  return sum_lanes(sum);
}

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t size) : data(new (kLine) T[size]) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { ::operator delete[](data, kLine); }
  T* const data;

 private:
  static constexpr std::align_val_t kLine{64};
};

ASH_END_ISA
