// All that the kernels need of the CUDA toolkit. The tests shadow this header to run them on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <string>

#include "contract.h"

#define ASH_INLINE __device__ __forceinline__
#define ASH_UNROLL _Pragma("unroll")

namespace ash::cuda {

using BFloat16 = __nv_bfloat16;
using Float16 = __half;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("adversharing's CUDA kernel failed: ") +
                           cudaGetErrorString(status));
}

template <class Kernel>
void launch(void (*function)(Kernel), int64_t blocks, int threads, Stream stream, const Kernel& p) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::length_error("the input is too large for one CUDA launch");
  check(cudaSetDevice(stream.device));
  function<<<blocks, threads, 0, static_cast<cudaStream_t>(stream.handle)>>>(p);
  check(cudaGetLastError());
}

}  // namespace ash::cuda
