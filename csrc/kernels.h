// The list of kernels, and how a caller fills one's fields by name.
#pragma once

#include <string_view>

#include "attention_sum.h"
#include "matmul.h"
#include "recurrent.h"
#include "reverse_gradient.h"

// Kernels with a CPU and a CUDA implementation.
#define ASH_DEVICE_KERNELS(X) \
  X(ReverseGradient)          \
  X(AttentionSumForward)      \
  X(AttentionSumBackward)     \
  X(AttentionSumSpread)       \
  X(RecurrentForward)         \
  X(RecurrentBackward)

#define ASH_CPU_KERNELS(X) \
  ASH_DEVICE_KERNELS(X)    \
  X(RecurrentPlan)         \
  X(Matmul)

namespace ash {

namespace cuda {
#define ASH_DECLARE(Kernel) void run(const Kernel&, Stream);
ASH_DEVICE_KERNELS(ASH_DECLARE)
#undef ASH_DECLARE
}  // namespace cuda

// `value_of(name)` gives each field as an integer: a size, or an address.
template <class Kernel, class Lookup>
Kernel fill(Lookup value_of) {
  Kernel kernel;
  std::string_view names = Kernel::kNames;
  const auto assign = [&](auto& field) {
    const auto comma = names.find(',');
    field = (std::remove_reference_t<decltype(field)>)value_of(names.substr(0, comma));
    if (comma != names.npos) names.remove_prefix(comma + 2);
  };
  std::apply([&](auto&... fields) { (assign(fields), ...); }, kernel.fields());
  return kernel;
}

}  // namespace ash
