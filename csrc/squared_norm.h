// The sum of the squares of many tensors' values, on the CPU.
#pragma once

#include "contract.h"

namespace ash {

struct SquaredNorm : Kernel {
  using Result = double;
  std::vector<std::pair<const void*, int64_t>> tensors;

  SquaredNorm(const std::vector<Argument>& arguments, DType dtype) : Kernel(arguments, dtype) {
    for (const Argument& tensor : given("tensors").list()) {
      tensors.emplace_back(tensor.buffer(dtype, tensor.size), tensor.size);
    }
  }
};

}  // namespace ash
