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

constexpr int kRows = 4, kScanThreads = 512;  // of a block

// What a block keeps in shared memory: its states or none, and the first lines of the weights.
template <class Kernel>
struct Scan {
  Kernel p;
  int64_t shared_states, shared_lines;
};

// One direction's weights, in lines that start `pitch` apart.
template <class A>
struct Weights {
  const A *shared, *global;
  int shared_lines, lines, columns, pitch;
};

// to = from weights, for `rows` rows that lie `pitch` apart. The time goes into fetching weights,
// so each lane loads 16 bytes at once and uses them for every row. Eight lanes cover a cache line,
// and a warp's four such groups take the lines in turn.
template <class A>
ASH_INLINE void multiply(const A* from, const Weights<A>& w, A* to, int rows, int pitch) {
  constexpr int N = 16 / sizeof(A), kAcross = 8, kGroups = kWarp / kAcross;
  static_assert(kGroups == kRows, "each group writes one row");
  const int lane = threadIdx.x % kWarp, group = lane / kAcross;
  for (int left = threadIdx.x / kWarp * kAcross * N; left < w.columns;
       left += kScanThreads / kGroups * N) {
    const int column = left + lane % kAcross * N;
    A sums[kRows][N] = {};
    const auto add = [&](const A* matrix, int begin, int end) {
      ASH_UNROLL_BY(8)
      for (int k = begin + group; k < end; k += kGroups) {
        const auto weights = load<N>(matrix + int64_t(k) * w.pitch + column);
        ASH_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const A value = from[(i < rows ? i : 0) * pitch + k];
          ASH_UNROLL
          for (int j = 0; j < N; ++j) sums[i][j] += value * weights[j];
        }
      }
    };
    if (column < w.columns)
      add(w.shared, 0, w.shared_lines), add(w.global, w.shared_lines, w.lines);
    ASH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      ASH_UNROLL
      for (int j = 0; j < N; ++j) {
        const A sum = warp_sum<A, kAcross>(sums[i][j]);
        if (i == group && i < rows && column + j < w.columns) to[i * pitch + column + j] = sum;
      }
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
  for (int i = threadIdx.x; i < own_rows * pitch; i += kScanThreads) states[i] = 0;
  const Weights<A> weights{shared + job.shared_states,
                           static_cast<const A*>(p.stacked.data) + direction * p.stacked.size(),
                           int(job.shared_lines),
                           int(p.stacked.lines),
                           kForward ? G : H,
                           int(p.stacked.pitch)};
  constexpr int N = 16 / sizeof(A);
  for (int i = threadIdx.x * N; i < job.shared_lines * weights.pitch; i += kScanThreads * N) {
    store<N>(shared + job.shared_states + i, load<N>(weights.global + i));
  }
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
    if (kForward && (step || starts)) multiply(states + H, weights, states + 2 * H, rows, pitch);
    for_units(
        [&](const Site<T>& at, int unit) { advance<Cell>(p, at, direction, unit, OneUnit{}); });
    if (!kForward && (step || starts)) multiply(states + 2 * H, weights, states + H, rows, pitch);
    if (!kForward && starts) for_units(start);
  }
}

template <class Kernel>
void launch_scan(const Kernel& p, Stream stream) {
  if (p.count == 0) return;
  if (reinterpret_cast<uintptr_t>(p.stacked.data) % 16) p.given("stacked").refuse("aligned memory");
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int64_t kBytes = sizeof(Accumulator<T>);
    const int64_t room = most_shared_bytes(stream) / kBytes;
    const int64_t states = kRows * (2 + p.cell) * p.hidden;
    Scan<Kernel> job{p, states <= room ? states : 0};
    job.shared_lines = std::min(p.stacked.lines, (room - job.shared_states) / p.stacked.pitch);
    dispatch_cell(p.cell, [&](auto cell) {
      launch(scan<decltype(cell), T, Kernel>, p.directions * ceil_div(p.batch, kRows), kScanThreads,
             stream, job, (job.shared_states + job.shared_lines * p.stacked.pitch) * kBytes);
    });
  });
}

}  // namespace

void run(const RecurrentForward& p, Stream stream) { launch_scan(p, stream); }
void run(const RecurrentBackward& p, Stream stream) { launch_scan(p, stream); }

}  // namespace ash::cuda
