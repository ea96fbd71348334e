// What a caller hands to a kernel, and the checks that turn it into addresses.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ash {

using std::int64_t;

enum DType { kFloat32, kFloat64, kBFloat16, kFloat16, kInt64, kBool, kUnknown };

inline std::string name_of(DType dtype) {
  constexpr const char* kNames[] = {"float32", "float64", "bfloat16",     "float16",
                                    "int64",   "bool",    "another dtype"};
  return kNames[dtype];
}

inline void check_index(int64_t index, int64_t limit) {
  if (index >= 0 && index < limit) return;
  throw std::out_of_range("the index " + std::to_string(index) + " is out of range for a size of " +
                          std::to_string(limit));
}

// A floating-point matrix, one of whose strides is 1.
struct Matrix {
  void* data = nullptr;
  DType dtype = kFloat32;
  int64_t rows = 0, columns = 0;
  int64_t pitch = 0;               // from one row to the next; if transposed, one column
  bool transposed = false;         // whether it is the columns that are contiguous
  const int64_t* index = nullptr;  // if not transposed: where in memory each row is

  template <class T>
  T* line(int64_t i) const {
    return static_cast<T*>(data) + (index ? index[i] : i) * pitch;
  }

  // These two are for a matrix without an index; the first, for one that is not transposed.
  Matrix rows_from(int64_t first, int64_t count) const {
    const int bytes = dtype == kFloat64 ? 8 : dtype == kFloat32 ? 4 : 2;
    return {static_cast<char*>(data) + first * pitch * bytes, dtype, count, columns, pitch};
  }
  Matrix flipped() const { return {data, dtype, columns, rows, pitch, !transposed}; }
};

// How many elements a buffer has: a count, or a shape in braces.
struct Size {
  int64_t count = 1;

  Size(int64_t count) : count(count) {}
  Size(std::initializer_list<int64_t> shape) {
    for (const int64_t length : shape) count *= length;
  }
};

struct Argument {
  enum Kind { kNone, kNumber, kTensor, kList };

  std::string_view name;
  Kind kind = kNone;
  double number = 0;
  std::vector<Argument> items;

  void* data = nullptr;
  DType dtype = kUnknown;
  int64_t size = 0, dims = 0;
  int64_t shape[2] = {1, 1}, strides[2] = {1, 1};  // of the last two dimensions
  bool contiguous = true, on_host = true;

  void set_tensor(void* start, DType type, int64_t rank, const int64_t* sizes,
                  const int64_t* steps) {
    kind = kTensor, data = start, dtype = type, dims = rank, size = 1;
    for (int64_t i = rank - 1, kept = 1; i >= 0; --i, --kept) {
      if (kept >= 0) shape[kept] = sizes[i], strides[kept] = steps[i];
      contiguous &= sizes[i] == 1 || steps[i] == size;
      size *= sizes[i];
    }
    contiguous |= size == 0;
  }

  [[noreturn]] void refuse(const std::string& expected) const {
    const std::string layout = contiguous ? " " : " scattered ";
    const std::string kinds[] = {"missing", "a number",
                                 std::to_string(size) + layout + name_of(dtype) + " values",
                                 "a list of " + std::to_string(items.size())};
    throw std::invalid_argument(std::string(name) + " is " + kinds[kind] + "; expected " +
                                expected);
  }

  double real() const {
    if (kind != kNumber) refuse("a number");
    return number;
  }

  int64_t count() const {
    if (!(real() >= 0)) refuse("a count");
    return static_cast<int64_t>(number);
  }

  // With `spare`, the tensor may go on beyond what the kernel uses.
  void* buffer(DType type, Size wanted, bool spare = false) const {
    const int64_t elements = wanted.count;
    if (kind != kTensor || dtype != type || !contiguous ||
        (spare ? size < elements : size != elements)) {
      refuse(std::to_string(elements) + " contiguous " + name_of(type) + " values");
    }
    return data;
  }

  void* optional(DType type, Size wanted, bool spare = false) const {
    return kind == kNone ? nullptr : buffer(type, wanted, spare);
  }

  // Integers in [0, limit), which is checked if they are on the host.
  const int64_t* indices(int64_t elements, int64_t limit) const {
    const auto* values = static_cast<const int64_t*>(buffer(kInt64, elements));
    for (int64_t i = 0; on_host && i < elements; ++i) check_index(values[i], limit);
    return values;
  }

  const std::vector<Argument>& list(int64_t length = -1) const {
    if (kind != kList || (length >= 0 && int64_t(items.size()) != length)) {
      refuse(length < 0 ? "a list" : "a list of " + std::to_string(length));
    }
    return items;
  }

  // A tensor of one dimension (a row) or two; or a list of such a tensor and the rows to take.
  Matrix matrix() const {
    if (kind == kList) {
      Matrix some = list(2)[0].matrix();
      if (some.transposed || some.index) refuse("a matrix of contiguous rows, and an index");
      some.index = items[1].indices(items[1].size, some.rows);
      some.rows = items[1].size;
      return some;
    }
    const bool by_rows = strides[1] == 1 || shape[1] == 1 || size == 0;
    if (kind != kTensor || dims > 2 || dtype > kFloat16 ||
        !(by_rows || strides[0] == 1 || shape[0] == 1)) {
      refuse("a floating-point matrix with contiguous rows or columns");
    }
    return {data, dtype, shape[0], shape[1], strides[!by_rows], !by_rows};
  }

  // A matrix with contiguous columns, even if its rows could be taken for contiguous too.
  Matrix transposed() const {
    const Matrix found = matrix();
    if (found.index || !(strides[0] == 1 || shape[0] == 1 || size == 0))
      refuse("contiguous columns");
    return {data, dtype, shape[0], shape[1], strides[1], true};
  }

  Matrix matrix(int64_t rows, int64_t columns) const {
    const Matrix found = matrix();
    if (found.rows != rows || found.columns != columns) {
      refuse("a matrix of " + std::to_string(rows) + " by " + std::to_string(columns));
    }
    return found;
  }
};

}  // namespace ash
