// Dropout on the CPU. Whether a value is kept is a hash of its place and the seed, so the backward
// pass is the same call again, and nothing is saved for it.
#pragma once

#include "contract.h"

namespace ash {

struct Dropout : Kernel {
  using Kernel::Kernel;
  int64_t size = given("x").size;
  const void* x = given("x").buffer(dtype, size);
  double rate = given("rate").real();  // in [0, 1)
  const int64_t* seed = static_cast<int64_t*>(given("seed").buffer(kInt64, 1));
  void* output = given("output").buffer(dtype, size);
};

}  // namespace ash
