#include "recurrent.h"

#include <numeric>

#include "cpu/activations.h"
#include "cpu/packed_product.h"

ASH_BEGIN_ISA

namespace {

#include "recurrent_cell.h"

// Rows that go through the product and the cells together, while their gates are still in cache.
constexpr int64_t kBlockRows = 48;

// Scans one direction for the ranks first, first + stride, ...: each share gets long and short
// rows.
template <class Cell, class T, class Kernel>
void scan_share(const Kernel p, int64_t direction, int64_t first, int64_t stride) {
  using A = Accumulator<T>;
  constexpr bool kForward = std::is_same_v<Kernel, RecurrentForward>;
  const int64_t H = p.hidden, gates = Cell::kGates * H, pitch = stride * (2 * H + gates);
  const T* weight = static_cast<const T*>(direction ? p.weight1 : p.weight0);

  PackedMatrix<A> packed(kForward ? H : gates, kForward ? gates : H);
  if (p.steps > 1) {
    packed.pack(kForward ? Strided<const T>{weight, 1, H} : Strided<const T>{weight, H, 1},
                kForward ? H : gates);
  }
  for (int64_t i = 0; i < p.steps; ++i) {
    const int64_t step = kForward ? i : p.steps - 1 - i;
    const int64_t alive = p.offsets[step + 1] - p.offsets[step];
    for (int64_t top = first; top < alive; top += kBlockRows * stride) {
      const int64_t rows = std::min(kBlockRows, ceil_div(alive - top, stride));
      const Site<Cell, T> block(p, direction, step, top);
      if (kForward && step)
        packed.multiply({block.hidden, pitch, 1}, rows, {}, {block.gates, pitch, 1});
      for (int64_t row = 0; row < rows; ++row) {
        const Site<Cell, T> at(p, direction, step, top + row * stride);
        for_vectors<T>(H,
                       [&](int64_t unit, auto lanes) { advance(p, at, direction, unit, lanes); });
      }
      if (!kForward && step)
        packed.multiply({block.gates, pitch, 1}, rows, {}, {block.hidden, pitch, 1});
    }
  }
}

// Shares never wait for one another: a direction each, and beyond that a part of the batch.
template <class Kernel>
void scan(const Kernel& p) {
  const int64_t tokens = p.offsets[p.steps] * p.directions;
  const int64_t threads = threads_for(double(tokens) * p.hidden * (p.hidden + 64) / 8);
  const int64_t parts = std::min(ceil_div(threads, p.directions), ceil_div(p.batch, 2));
  dispatch(p.dtype, [&](auto element) {
    dispatch_cell(p.cell, [&](auto cell) {
      parallel(p.directions * parts, threads, [&](int64_t task) {
        scan_share<decltype(cell), decltype(element)>(p, task / parts, task % parts, parts);
      });
    });
  });
}

}  // namespace

void run(const RecurrentForward& p) { scan(p); }
void run(const RecurrentBackward& p) { scan(p); }

void run(const RecurrentPlan& p) {
  std::vector<int64_t> length(p.batch, p.time);
  for (int64_t row = 0; p.mask && row < p.batch; ++row) {
    length[row] = std::count(p.mask + row * p.time, p.mask + (row + 1) * p.time, true);
  }
  std::iota(p.order, p.order + p.batch, 0);
  std::stable_sort(p.order, p.order + p.batch,
                   [&](int64_t a, int64_t b) { return length[a] > length[b]; });
  p.offsets[0] = 0;
  for (int64_t step = 0, alive = p.batch; step < p.time; ++step) {
    while (alive > 0 && length[p.order[alive - 1]] <= step) --alive;
    p.offsets[step + 1] = p.offsets[step] + alive;
  }
  for (int64_t rank = 0; rank < p.batch; ++rank) {
    const int64_t row = p.order[rank];
    p.lengths[rank] = length[row];
    for (int64_t token = row * p.time, step = 0; token < (row + 1) * p.time; ++token) {
      const bool real = !p.mask || p.mask[token];
      p.slots[token] = real ? p.offsets[step++] + rank : p.offsets[p.time];
      if (real) p.tokens[p.slots[token]] = token;
    }
  }
}

ASH_END_ISA
