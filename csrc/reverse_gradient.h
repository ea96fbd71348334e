// The backward pass of gradient reversal: grad_x = -scale * grad.
#pragma once

#include "contract.h"

namespace ash {

struct ReverseGradient {
  int64_t dtype, size;
  const void* grad;   // T[size]
  const void* scale;  // A[1], read by the kernel so that the host never waits for it
  void* grad_x;       // T[size]
  ASH_FIELDS(dtype, size, grad, scale, grad_x)
};

}  // namespace ash
