#include "recurrent.h"

#include "cpu/activations.h"
#include "cpu/tiles.h"

ASH_BEGIN_ISA

namespace {

#include "recurrent_cell.h"

// The product with the recurrent weights. A BLAS call would pack them again at every step, which
// costs more than the product itself.
template <class Word>
class StepProduct {
  using A = typename Word::A;
  // Up to these, packing does not pay. One row at a time gains little from it.
  static constexpr int64_t kFewRows = 4, kFewSteps = 24;

 public:
  StepProduct(const Matrix& weight, int64_t all_rows, int64_t batch)
      : weight_(weight),
        depth_{0, weight.rows},
        packs_(all_rows > (batch == 1 ? kFewSteps : kFewRows) * weight.transposed),
        left_(LeftBlock<Word>::space(weight.rows)),
        right_(packs_ * RightBlock<Word>::space(weight.rows, weight.columns)),
        packed_(weight, depth_, {0, packs_ * weight.columns}, right_.data) {}

  void operator()(A* from, int64_t from_pitch, A* to, int64_t to_pitch, int64_t rows) {
    const Matrix a{from, kDType<A>, rows, depth_.size, from_pitch};
    Target<A> target;
    for (int64_t i = 0; i < rows; ++i) target.rows[i] = to + i * to_pitch;
    // Weights that overflow the cache are read to and fro, so that a call starts on those still
    // there.
    returning_ = !returning_;
    if (packs_) return multiply({a, {0, rows}, depth_, left_.data}, packed_, target, returning_);
    multiply_unpacked<A>({a, {0, rows}, depth_, nullptr}, weight_, depth_, {0, weight_.columns},
                         target);
  }

 private:
  Matrix weight_;
  Range depth_;
  bool packs_, returning_ = false;
  Buffer<A> left_, right_;
  RightBlock<Word> packed_;
};

// Scans one direction for the ranks first, first + stride, ..., so that shares are equally long.
// A block of rows goes through the product and the cells together, while its gates are in cache.
template <class Cell, class T, class Kernel>
void scan_share(const Kernel p, int64_t direction, int64_t first, int64_t stride) {
  using A = Accumulator<T>;
  constexpr bool kForward = std::is_same_v<Kernel, RecurrentForward>;
  const int64_t H = p.hidden, G = Cell::kGates * H, steps = p.lengths[0];
  const int64_t own_rows = ceil_div(p.batch - first, stride);
  const Matrix& weight = p.weights[direction];
  StepProduct<WordOf<T>> multiply(kForward ? weight.flipped() : weight,
                                  p.count - (p.start_hidden ? 0 : p.offsets[1]), p.batch);
  const int64_t size = own_rows * 2 * H + std::min(own_rows, kBlockRows) * G;
  const Buffer<A> memory(size);
  std::fill_n(memory.data, size, A(0));
  A* const gates = memory.data + own_rows * 2 * H;

  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = kForward ? i : steps - 1 - i;
    const int64_t alive = ceil_div(p.offsets[step + 1] - p.offsets[step] - first, stride);
    for (int64_t top = 0; top < alive; top += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, alive - top);
      A* const states = memory.data + top * 2 * H;
      const auto for_units = [&](auto body) __attribute__((always_inline)) {
        for (int64_t row = 0; row < rows; ++row) {
          const Site<T> at(p, direction, step, first + (top + row) * stride, states + row * 2 * H,
                           gates + row * G);
          for_vectors<T>(H, [&](int64_t unit, auto lanes)
                                __attribute__((always_inline)) { body(at, unit, lanes); });
        }
      };
      const bool starts = step == 0 && p.start_hidden;
      const auto start = [&](const auto& at, int64_t unit, auto lanes) {
        exchange_start(p, at, unit, lanes);
      };
      if (kForward && starts) for_units(start);
      if (kForward && (step || starts)) multiply(states + H, 2 * H, gates, G, rows);
      for_units([&](const auto& at, int64_t unit, auto lanes) __attribute__((always_inline)) {
        advance<Cell>(p, at, direction, unit, lanes);
      });
      if (!kForward && (step || starts)) multiply(gates, G, states + H, 2 * H, rows);
      if (!kForward && starts) for_units(start);
    }
  }
}

// Shares never wait for one another: a direction each, and beyond that a part of the batch.
template <class Kernel>
void scan(const Kernel& p) {
  if (p.count == 0) return;
  const int64_t threads = threads_for(double(p.sites) * p.hidden * (p.hidden + 64) / 8);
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

ASH_END_ISA
