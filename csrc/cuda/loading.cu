#include "cuda/device.cuh"

namespace ash::cuda {

namespace {

__global__ void nothing() {}

}  // namespace

// Every kernel is compiled for the same architectures, so one that loads speaks for them all.
std::string why_unusable(int device) { return why_not_loadable(nothing, device); }

}  // namespace ash::cuda
