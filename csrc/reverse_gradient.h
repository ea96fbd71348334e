// The backward pass of gradient reversal: grad_x = -scale * grad.
#pragma once

#include "contract.h"

namespace ash {

struct ReverseGradient : Kernel {
  using Kernel::Kernel;
  int64_t size = given("grad").size;
  const void* grad = given("grad").buffer(dtype, size);
  const void* scale = given("scale").buffer(wide, 1);  // on the device, so the host never waits
  void* grad_x = given("grad_x").buffer(dtype, size);
};

}  // namespace ash
