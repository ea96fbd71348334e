// Scratch matrices and row arithmetic, for the kernels that work in float32 or float64.
#pragma once

#include "cpu/products.h"

ASH_BEGIN_ISA

// Calls `body` with a float or a double.
template <class Body>
auto dispatch_wide(const Kernel& p, Body body) {
  return p.wide == kFloat64 ? body(double{}) : body(float{});
}

// A matrix in memory of its own, uninitialised.
template <class A>
class Table : Buffer<A>, public Matrix {
 public:
  using Matrix::data;

  Table(int64_t rows, int64_t columns)
      : Buffer<A>(rows * columns), Matrix{Buffer<A>::data, kDType<A>, rows, columns, columns} {}

  A* operator[](int64_t row) const { return line<A>(row); }
};

// to = body(from...), element by element.
template <class A, class Body, class... Sources>
ASH_INLINE void transform(A* to, int64_t size, Body body, const Sources*... from) {
  for_vectors<A>(size, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
    lanes.store(to + i, body(lanes.load(from + i)...));
  });
}

// to += factor * from
template <class A, class T>
ASH_INLINE void add_scaled(A* to, A factor, const T* from, int64_t size) {
  transform(to, size, [&](auto sum, auto value) { return sum + factor * value; }, to, from);
}

// The places of at most `most` of the rows that are chosen, evenly spaced.
template <class Chosen>
std::vector<int64_t> spread_over(int64_t rows, int64_t most, Chosen is_chosen) {
  std::vector<int64_t> places;
  for (int64_t i = 0; i < rows; ++i) {
    if (is_chosen(i)) places.push_back(i);
  }
  const int64_t count = places.size();
  if (count <= most) return places;
  for (int64_t i = 0; i < most; ++i) places[i] = places[i * count / most];
  places.resize(most);
  return places;
}

ASH_END_ISA
