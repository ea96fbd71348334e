// All that the kernels need of the CUDA toolkit. The tests shadow this header to run them on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <string>

#include "contract.h"

#define ASH_INLINE __device__ __forceinline__
#define ASH_DEVICE __device__
#define ASH_UNROLL _Pragma("unroll")
#define ASH_PRAGMA(words) _Pragma(#words)
#define ASH_UNROLL_BY(count) ASH_PRAGMA(unroll count)

namespace ash::cuda {

using BFloat16 = __nv_bfloat16;
using Float16 = __half;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("adversharing's CUDA kernel failed: ") +
                           cudaGetErrorString(status));
}

// Makes a device the thread's current one, which torch shares, for as long as this lives.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&before_));
    check(cudaSetDevice(device));
  }
  ~OnDevice() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_, before_;
};

// Empty if the function can run on the device. It launches nothing, and leaves no error behind.
inline std::string why_not_loadable(void (*function)(), int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, function);
  cudaGetLastError();
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

// The block's share of the `shared_bytes` that it was launched with.
ASH_INLINE void* shared_memory() {
  extern __shared__ double2 memory[];
  return memory;
}

inline int most_shared_bytes(Stream stream) {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, stream.device));
  return bytes;
}

template <class Kernel>
void launch(void (*function)(Kernel), int64_t blocks, int threads, Stream stream, const Kernel& p,
            int shared_bytes = 0) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::length_error("the input is too large for one CUDA launch");
  const OnDevice guard(stream.device);
  if (shared_bytes > 48 << 10) {  // A kernel must ask for more than every device has.
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most_shared_bytes(stream)));
  }
  function<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(stream.handle)>>>(p);
  check(cudaGetLastError());
}

}  // namespace ash::cuda
