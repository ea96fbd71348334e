// c = a b + bias, or c += a b, in fp32 on the CPU.
#pragma once

#include "contract.h"

namespace ash {

struct Matmul {
  int64_t m, n, k;       // all positive
  int64_t a_row, a_col;  // strides in elements; one of each pair is 1
  int64_t b_row, b_col;
  int64_t c_row, accumulate;
  const float* a;     // [m, k]
  const float* b;     // [k, n]
  const float* bias;  // [n], or null; null if accumulating
  float* c;           // [m, n]
  ASH_FIELDS(m, n, k, a_row, a_col, b_row, b_col, c_row, accumulate, a, b, bias, c)
};

}  // namespace ash
