// What the CUDA kernels share: wide loads, warp reductions and activations.
#pragma once

#include <cmath>
#include <initializer_list>

#include "cuda/runtime.cuh"
#include "kernels.h"

namespace ash::cuda {

constexpr int kWarp = 32, kThreads = 128, kWarps = kThreads / kWarp;

template <class Body>
void dispatch(DType dtype, Body body) {
  dispatch_dtype<BFloat16, Float16>(dtype, body);
}

// Calls body(element, width): 16 bytes' worth if every size and address allows it, and otherwise 1.
template <class Body>
void dispatch_width(DType dtype, std::initializer_list<int64_t> sizes,
                    std::initializer_list<const void*> addresses, Body body) {
  dispatch(dtype, [&](auto element) {
    constexpr int kWide = 16 / sizeof(element);
    bool wide = true;
    for (const int64_t size : sizes) wide &= size % kWide == 0;
    for (const void* address : addresses) wide &= reinterpret_cast<uintptr_t>(address) % 16 == 0;
    if (wide) return body(element, std::integral_constant<int, kWide>{});
    body(element, std::integral_constant<int, 1>{});
  });
}

template <class T, int N>
struct alignas(N == 1 ? sizeof(T) : 16) Pack {
  T items[N];
  ASH_INLINE T& operator[](int i) { return items[i]; }
  ASH_INLINE const T& operator[](int i) const { return items[i]; }
};

template <int N, class T>
ASH_INLINE Pack<Accumulator<T>, N> load(const T* from) {
  const Pack<T, N> raw = *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<Accumulator<T>, N> values;
  ASH_UNROLL
  for (int i = 0; i < N; ++i) values[i] = static_cast<Accumulator<T>>(raw[i]);
  return values;
}

template <int N, class T>
ASH_INLINE void store(T* to, const Pack<Accumulator<T>, N>& values) {
  Pack<T, N> raw;
  ASH_UNROLL
  for (int i = 0; i < N; ++i) raw[i] = static_cast<T>(values[i]);
  *reinterpret_cast<Pack<T, N>*>(to) = raw;
}

ASH_INLINE int64_t thread_index() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }

// Every lane of the warp must call these, and every lane gets the result. A sum is over the lanes
// that lie a multiple of Apart from each other.
template <class A, int Apart = 1>
ASH_INLINE A warp_sum(A value) {
  ASH_UNROLL
  for (int gap = kWarp / 2; gap >= Apart; gap /= 2)
    value += __shfl_xor_sync(0xffffffff, value, gap);
  return value;
}

template <class A>
ASH_INLINE A warp_max(A value) {
  ASH_UNROLL
  for (int gap = kWarp / 2; gap > 0; gap /= 2) {
    const A other = __shfl_xor_sync(0xffffffff, value, gap);
    value = other > value ? other : value;
  }
  return value;
}

ASH_INLINE float exp(float x) { return ::expf(x); }
ASH_INLINE double exp(double x) { return ::exp(x); }
ASH_INLINE float log(float x) { return ::logf(x); }
ASH_INLINE double log(double x) { return ::log(x); }
ASH_INLINE float sqrt(float x) { return ::sqrtf(x); }
ASH_INLINE double sqrt(double x) { return ::sqrt(x); }
ASH_INLINE float tanh(float x) { return ::tanhf(x); }
ASH_INLINE double tanh(double x) { return ::tanh(x); }

template <class A>
ASH_INLINE A sigmoid(A x) {
  return 1 / (1 + exp(-x));
}

}  // namespace ash::cuda
