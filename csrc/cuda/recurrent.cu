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

// A thread per direction, row and unit.
template <class Cell, class T, class Kernel>
__global__ void __launch_bounds__(kThreads) cells(const Kernel p) {
  const int64_t unit = thread_index() % p.hidden, site = thread_index() / p.hidden;
  const int64_t direction = site % p.directions, rank = site / p.directions;
  if (rank >= p.batch || p.lengths[rank] <= p.step) return;
  auto* state = static_cast<Accumulator<T>*>(p.scratch) +
                (direction * p.batch + rank) * (2 + Cell::kGates) * p.hidden;
  const Site<T> at(p, direction, p.step, rank, state, state + 2 * p.hidden);
  advance<Cell>(p, at, direction, unit, OneUnit{});
}

template <class Kernel>
void step(const Kernel& p, Stream stream) {
  const int64_t blocks = ceil_div(p.batch * p.directions * p.hidden, kThreads);
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    dispatch_cell(p.cell, [&](auto cell) {
      launch(cells<decltype(cell), T, Kernel>, blocks, kThreads, stream, p);
    });
  });
}

}  // namespace

void run(const RecurrentForward& p, Stream stream) { step(p, stream); }
void run(const RecurrentBackward& p, Stream stream) { step(p, stream); }

}  // namespace ash::cuda
