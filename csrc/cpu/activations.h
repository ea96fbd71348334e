// Activations on vectors, right to a few units in the last place. NaN passes through.
#pragma once

#include "cpu/simd.h"

ASH_BEGIN_ISA

template <class V>
constexpr bool kIsDouble = std::is_same_v<V, Doubles>;
template <class V>
using Element = std::conditional_t<kIsDouble<V>, double, float>;

// Beyond this, exp leaves the normal numbers.
template <class V>
constexpr Element<V> kExpLimit = kIsDouble<V> ? 708 : 87;

template <class V>
ASH_INLINE V clamp(V x, Element<V> limit) {
  const V high = broadcast<V>(limit), low = broadcast<V>(-limit);
  x = high < x ? high : x;
  return low > x ? low : x;
}

// exp(x) = power * (1 + rest), with power = 2^n. Kept apart, they also give exp(x) - 1 near zero.
template <class V>
struct Exponential {
  V power, rest;

  ASH_INLINE explicit Exponential(V x) {
    using A = Element<V>;
    using Bits = std::conditional_t<kIsDouble<V>, Longs, Words>;
    constexpr int kMantissa = std::numeric_limits<A>::digits - 1, kDegree = kIsDouble<V> ? 13 : 7;
    // Adding this rounds to an integer, and leaves n plus the exponent's bias in the low bits.
    constexpr A kRound = A(3ull << (kMantissa - 1)) + (std::numeric_limits<A>::max_exponent - 1);
    const V rounded = x * A(1.4426950408889634) + kRound, n = rounded - kRound;
    // ln 2 in two parts, the first so short that its product with n is exact.
    const V r = (x - n * A(0.693145751953125)) - n * A(1.4286068203094173e-6);
    double coefficient = 1;
    ASH_UNROLL
    for (int k = 2; k <= kDegree; ++k) coefficient /= k;
    V series = broadcast<V>(A(coefficient));
    ASH_UNROLL
    for (int k = kDegree; k > 1; --k) series = series * r + A(coefficient *= k);
    rest = series * r;
    power = (V)((Bits)rounded << kMantissa);
  }
};

// For x <= 0, as in a softmax.
template <class V>
ASH_INLINE V exp(V x) {
  const Exponential<V> e(clamp(x, kExpLimit<V>));
  return x < -kExpLimit<V> ? V{} : e.power * e.rest + e.power;
}

template <class V>
ASH_INLINE V tanh(V x) {
  const Exponential<V> e(clamp(x + x, 40));
  const V less_one = e.power * e.rest + (e.power - 1);
  return less_one / (less_one + 2);
}

template <class V>
ASH_INLINE V sigmoid(V x) {
  const Exponential<V> e(clamp(-x, kExpLimit<V>));
  return 1 / (e.power * e.rest + (e.power + 1));
}

// `value` where a ReLU lets this input through, and otherwise zero.
template <class V>
ASH_INLINE V where_active(V input, V value) {
  return input <= 0 ? V{} : value;
}

template <class V>
ASH_INLINE V relu(V x) {
  return where_active(x, x);
}

ASH_END_ISA
