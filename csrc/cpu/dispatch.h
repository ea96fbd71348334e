// Chooses among the CPU kernels' instruction sets at run time.
#pragma once

#include <string>
#include <vector>

#include "kernels.h"

#define ASH_DECLARE(Name) Name::Result run(const Name&);
namespace ash::baseline {
ASH_CPU_KERNELS(ASH_DECLARE)
}
namespace ash::avx2 {
ASH_CPU_KERNELS(ASH_DECLARE)
}
namespace ash::avx512 {
ASH_CPU_KERNELS(ASH_DECLARE)
}
namespace ash::avx512bf16 {
ASH_CPU_KERNELS(ASH_DECLARE)
}
#undef ASH_DECLARE

namespace ash::cpu {

enum Isa { kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

// The names of the sets that this processor runs, indexed by Isa.
inline std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    names.push_back("avx512");
    if (__builtin_cpu_supports("avx512bf16")) names.push_back("avx512bf16");
  }
#endif
  return names;
}

inline bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

template <class Kernel>
auto run(const Kernel& kernel, [[maybe_unused]] int isa) {
#if defined(__x86_64__)
  if (isa == kAvx512Bf16) return avx512bf16::run(kernel);
  if (isa == kAvx512) return avx512::run(kernel);
  if (isa == kAvx2) return avx2::run(kernel);
#endif
  return baseline::run(kernel);
}

}  // namespace ash::cpu
