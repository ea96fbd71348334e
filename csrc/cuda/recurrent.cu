#include "cuda/device.cuh"

namespace ash::cuda {

namespace {

#include "recurrent_cell.h"

struct OneUnit {
  template <class T>
  ASH_INLINE Accumulator<T> load(const T* from) const {
    return static_cast<Accumulator<T>>(*from);
  }
  template <class T>
  ASH_INLINE void store(T* to, Accumulator<T> value) const {
    *to = static_cast<T>(value);
  }
};

constexpr int kRows = 4, kScanThreads = 256;  // of a block

// What a block keeps in shared memory, as counts of A. The rest stays in global memory.
template <class Kernel>
struct Scan {
  Kernel p;
  int64_t shared_states, shared_weights;
};

// to = from matrix, for `rows` rows that lie `pitch` apart. A thread sums one column for Group rows
// at a time, so that neighbours read neighbouring weights.
template <int Group, class A>
ASH_INLINE void multiply(const A* from, const A* matrix, A* to, int rows, int pitch, int depth,
                         int columns) {
  for (int item = threadIdx.x; item < (rows + Group - 1) / Group * columns; item += kScanThreads) {
    const int top = item / columns * Group, column = item % columns;
    A sums[Group] = {};
    for (int k = 0; k < depth; ++k) {
      const A weight = matrix[int64_t(k) * columns + column];
      ASH_UNROLL
      for (int i = 0; i < Group; ++i) {
        if (top + i < rows) sums[i] += from[(top + i) * pitch + k] * weight;
      }
    }
    ASH_UNROLL
    for (int i = 0; i < Group; ++i) {
      if (top + i < rows) to[(top + i) * pitch + column] = sums[i];
    }
  }
  __syncthreads();
}

// A block takes kRows neighbouring ranks of one direction through all their steps, so no block ever
// waits for another.
template <class Cell, class T, class Kernel>
__global__ void __launch_bounds__(kScanThreads) scan(const Scan<Kernel> job) {
  using A = Accumulator<T>;
  constexpr bool kForward = std::is_same_v<Kernel, RecurrentForward>;
  const Kernel& p = job.p;
  const int H = p.hidden, G = Cell::kGates * H, pitch = 2 * H + G;
  const int64_t direction = blockIdx.x % p.directions, first = blockIdx.x / p.directions * kRows;
  const int own_rows = p.batch - first < kRows ? p.batch - first : kRows;
  const int64_t steps = p.lengths[first];

  A* const shared = static_cast<A*>(shared_memory());
  A* const states = job.shared_states
                        ? shared
                        : static_cast<A*>(p.scratch) + (direction * p.batch + first) * pitch;
  const A* weights = static_cast<const A*>(p.stacked) + direction * G * H;
  for (int i = threadIdx.x; i < own_rows * pitch; i += kScanThreads) states[i] = 0;
  for (int i = threadIdx.x; i < job.shared_weights; i += kScanThreads) {
    shared[job.shared_states + i] = weights[i];
  }
  if (job.shared_weights) weights = shared + job.shared_states;
  __syncthreads();

  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = kForward ? i : steps - 1 - i;
    const int64_t alive = p.offsets[step + 1] - p.offsets[step] - first;
    const int rows = alive < kRows ? alive : kRows;
    const auto for_units = [&](auto body) {
      for (int item = threadIdx.x; item < rows * H; item += kScanThreads) {
        A* const state = states + item / H * pitch;
        body(Site<T>(p, direction, step, first + item / H, state, state + 2 * H), item % H);
      }
      __syncthreads();
    };
    const bool starts = step == 0 && p.start_hidden;
    const auto start = [&](const Site<T>& at, int unit) { exchange_start(p, at, unit, OneUnit{}); };
    if (kForward && starts) for_units(start);
    if (kForward && (step || starts)) {
      multiply<kRows>(states + H, weights, states + 2 * H, rows, pitch, H, G);
    }
    for_units(
        [&](const Site<T>& at, int unit) { advance<Cell>(p, at, direction, unit, OneUnit{}); });
    if (!kForward && (step || starts)) {
      multiply<1>(states + 2 * H, weights, states + H, rows, pitch, G, H);
    }
    if (!kForward && starts) for_units(start);
  }
}

template <class Kernel>
void launch_scan(const Kernel& p, Stream stream) {
  if (p.count == 0) return;
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int64_t kBytes = sizeof(Accumulator<T>);
    const int64_t room = most_shared_bytes(stream) / kBytes;
    const int64_t states = kRows * (2 + p.cell) * p.hidden, weights = p.cell * p.hidden * p.hidden;
    const Scan<Kernel> job{p, states <= room ? states : 0, states + weights <= room ? weights : 0};
    dispatch_cell(p.cell, [&](auto cell) {
      launch(scan<decltype(cell), T, Kernel>, p.directions * ceil_div(p.batch, kRows), kScanThreads,
             stream, job, (job.shared_states + job.shared_weights) * kBytes);
    });
  });
}

}  // namespace

void run(const RecurrentForward& p, Stream stream) { launch_scan(p, stream); }
void run(const RecurrentBackward& p, Stream stream) { launch_scan(p, stream); }

}  // namespace ash::cuda
