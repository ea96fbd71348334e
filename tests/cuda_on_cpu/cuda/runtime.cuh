// Stands in for csrc/cuda/runtime.cuh, so that the real kernel source runs under ASan and TSan.
//
// Each CUDA thread is an OS thread, and blocks run one after another. That shows wrong values,
// stray addresses and races within a block. It shows nothing of streams, or of races between
// blocks.
#pragma once

#include <barrier>
#include <bit>
#include <cmath>
#include <deque>
#include <thread>
#include <vector>

#include "contract.h"

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define ASH_INLINE inline
#define ASH_DEVICE
#define ASH_UNROLL
#define ASH_UNROLL_BY(count)

namespace ash::cuda {

using Float16 = _Float16;

struct BFloat16 {
  uint16_t bits;
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx;
inline thread_local std::barrier<>*this_block, *this_warp;

inline int64_t launches;

inline void __syncthreads() { this_block->arrive_and_wait(); }
inline void __syncwarp() { this_warp->arrive_and_wait(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int gap) {
  static T offered[2][1024];  // Shuffles take turns, so that each needs only one barrier.
  static thread_local bool turn;
  turn = !turn;
  offered[turn][threadIdx.x] = value;
  this_warp->arrive_and_wait();
  return offered[turn][threadIdx.x ^ gap];
}

inline std::string why_not_loadable(void (*)(), int) { return ""; }

// So little that small layers overflow it, and exactly as large as asked, so that ASan sees its
// end.
inline int most_shared_bytes(Stream) { return 4096; }
inline std::vector<char> shared;
inline void* shared_memory() { return shared.data(); }

template <class Kernel>
void launch(void (*function)(Kernel), int64_t blocks, int threads, Stream, const Kernel& p,
            int shared_bytes = 0) {
  if (blocks == 0) return;
  ++launches;
  shared = std::vector<char>(shared_bytes, -1);
  std::barrier<> block(threads), between_blocks(threads);
  std::deque<std::barrier<>> warps;
  for (int i = 0; i < threads / 32; ++i) warps.emplace_back(32);
  std::vector<std::jthread> running;
  for (int thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      threadIdx.x = thread, this_block = &block, this_warp = &warps[thread / 32];
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        function(p);
        between_blocks.arrive_and_wait();
      }
    });
  }
}

}  // namespace ash::cuda
