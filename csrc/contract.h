// What every kernel's contract has in common.
//
// A kernel is one struct, and one `run` overload per back end. Each field says how it is read from
// the caller's arguments, which checks their dtypes and sizes. Plans made by a kernel are trusted.
// Buffers are row-major, need only their element's alignment, and overlap only where that is said.
// T is the type named by `dtype`, and A is `Accumulator<T>`, named by `wide`.
#pragma once

#include <algorithm>
#include <functional>
#include <type_traits>

#include "arguments.h"

#if defined(__CUDACC__)
#define ASH_ANYWHERE __host__ __device__
#else
#define ASH_ANYWHERE
#endif

namespace ash {

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `body` with a value of the element type. Each back end brings its own 16-bit types.
template <class BFloat16, class Float16, class Body>
void dispatch_dtype(DType dtype, Body body) {
  switch (dtype) {
    case kFloat32:
      return body(float{});
    case kFloat64:
      return body(double{});
    case kBFloat16:
      return body(BFloat16{});
    case kFloat16:
      return body(Float16{});
    default:
      throw std::invalid_argument("expected a floating-point dtype");
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Gives this many bytes on the device, which last until the work that is queued now has run.
using Allocator = std::function<void*(int64_t)>;

// Where CUDA work is queued.
struct Stream {
  int device;
  void* handle;
  const Allocator& allocate;
};

struct Kernel {
  using Result = void;

  Kernel(const std::vector<Argument>& arguments, DType dtype)
      : arguments_(&arguments), dtype(dtype), wide(dtype == kFloat64 ? kFloat64 : kFloat32) {}

  const Argument& given(std::string_view name) const {
    for (const Argument& argument : *arguments_) {
      if (argument.name == name) return argument;
    }
    throw std::invalid_argument("the argument " + std::string(name) + " is missing");
  }

  // An operand may have a dtype of its own, but float64 mixes with nothing else.
  void check_mixes(const Argument& argument, DType own) const {
    if ((own == kFloat64) != (dtype == kFloat64)) argument.refuse(name_of(dtype));
  }

  // A contiguous matrix of A.
  Matrix dense(const Argument& argument, int64_t rows, int64_t columns) const {
    return {argument.buffer(wide, {rows, columns}), wide, rows, columns, columns};
  }
  Matrix optional(const Argument& argument, int64_t rows, int64_t columns) const {
    return argument.kind ? dense(argument, rows, columns) : Matrix{};
  }

  const bool* given_mask(int64_t size) const {
    return static_cast<const bool*>(given("mask").optional(kBool, size));
  }

  const std::vector<Argument>* arguments_;
  DType dtype, wide;
};

}  // namespace ash
