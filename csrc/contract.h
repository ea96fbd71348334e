// What every kernel's contract has in common.
//
// A kernel is one struct of addresses and sizes, and one `run` overload per back end. Kernels own
// no result and check nothing: `adversharing/ops/native.py` vouches for every address. Buffers are
// row-major and dense unless a stride is given, need only their element's alignment, and never
// overlap. In the shapes, T is the type named by `dtype` and A is `Accumulator<T>`.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <type_traits>

namespace ash {

using std::int64_t;

enum DType : int64_t { kFloat32, kFloat64, kBFloat16, kFloat16 };

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `body` with a value of the element type. Each back end brings its own 16-bit types.
template <class BFloat16, class Float16, class Body>
void dispatch_dtype(int64_t dtype, Body body) {
  switch (dtype) {
    case kFloat32:
      return body(float{});
    case kFloat64:
      return body(double{});
    case kBFloat16:
      return body(BFloat16{});
    case kFloat16:
      return body(Float16{});
  }
  throw std::invalid_argument("unknown dtype");
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Where CUDA work is queued.
struct Stream {
  int device;
  void* handle;
};

// Lists a struct's fields, so that callers fill them by name and never by position.
#define ASH_FIELDS(...)                               \
  static constexpr const char* kNames = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }

}  // namespace ash
