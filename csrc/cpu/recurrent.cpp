#include "recurrent.h"

#include <cmath>
#include <deque>
#include <optional>

#include "cpu/activations.h"
#include "cpu/crew.h"
#include "cpu/tiles.h"

ASH_BEGIN_ISA

namespace {

#include "recurrent_cell.h"

// The product with some columns of the recurrent weights. A BLAS call would pack them again at
// every step, which costs more than the product itself.
template <class Word>
class alignas(64) StepProduct {
  using A = typename Word::A;
  // Up to these, packing does not pay. One row at a time gains little from it, and from a depth of
  // kDeep on, nothing.
  static constexpr int64_t kFewRows = 4, kFewSteps = 24, kDeep = 256;

 public:
  StepProduct(const Matrix& weight, Range span, int64_t all_rows, int64_t batch)
      : weight_(weight),
        depth_{0, weight.rows},
        span_(span),
        packs_(!weight.transposed ||
               (batch == 1 ? all_rows > kFewSteps && weight.rows < kDeep : all_rows > kFewRows)),
        left_(LeftBlock<Word>::space(weight.rows)),
        right_(packs_ * RightBlock<Word>::space(weight.rows, span.size)) {}

  void operator()(A* from, int64_t from_pitch, A* to, int64_t to_pitch, int64_t rows) {
    const Matrix a{from, kDType<A>, rows, depth_.size, from_pitch};
    Target<A> target;
    for (int64_t i = 0; i < rows; ++i) target.rows[i] = to + i * to_pitch + span_.begin;
    // Weights that overflow the cache are read to and fro, so that a call starts on those still
    // there.
    returning_ = !returning_;
    if (!packs_) {
      return multiply_unpacked<A>({a, {0, rows}, depth_, nullptr}, weight_, depth_, span_, target);
    }
    if (!packed_) packed_.emplace(weight_, depth_, span_, right_.data);  // into this thread's cache
    multiply({a, {0, rows}, depth_, left_.data}, *packed_, target, returning_);
  }

 private:
  Matrix weight_;
  Range depth_, span_;
  bool packs_, returning_ = false;
  Buffer<A> left_, right_;
  std::optional<RightBlock<Word>> packed_;
};

// Scans one direction for the ranks first, first + stride, ..., so that shares are equally long.
// A block of rows goes through the product and the cells together, while its gates are in cache.
template <class Cell, class T, class Kernel>
void scan_share(const Kernel p, int64_t direction, int64_t first, int64_t stride, Crew& crew) {
  using A = Accumulator<T>;
  constexpr bool kForward = std::is_same_v<Kernel, RecurrentForward>;
  const int64_t H = p.hidden, G = Cell::kGates * H, steps = p.lengths[0];
  const int64_t own_rows = ceil_div(p.batch - first, stride);
  const Matrix weight = kForward ? p.weights[direction].flipped() : p.weights[direction];
  std::deque<StepProduct<WordOf<T>>> slices;
  for (int64_t i = 0; i < crew.size(); ++i) {
    slices.emplace_back(weight, Range{0, weight.columns}.part(i, crew.size(), 16),
                        p.count - (p.start_hidden ? 0 : p.offsets[1]), p.batch);
  }
  const auto multiply = [&](auto... operands) {
    crew.share([&slices, operands...](int64_t i) { slices[i](operands...); });
  };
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

// Shares never wait for one another: a direction each, and beyond that a part of the batch. With
// one or two rows the time goes into reading the weights, so threads divide those instead.
template <class Kernel>
void scan(const Kernel& p) {
  if (p.count == 0) return;
  const int64_t threads = threads_for(double(p.sites) * p.hidden * (p.hidden + 64) / 8);
  // Each further slice adds a hand-over to every step, which costs as much as 8,192 weights do.
  const int64_t slices = p.batch > 2 ? 1 : int64_t(p.hidden * std::sqrt(p.cell / 8192.0));
  const int64_t members = std::max<int64_t>(1, std::min(threads / p.directions, slices));
  const int64_t parts =
      members > 1 ? 1 : std::min(ceil_div(threads, p.directions), ceil_div(p.batch, 2));
  std::deque<Crew> crews;
  for (int64_t i = 0; i < p.directions * parts; ++i) crews.emplace_back(members);
  dispatch(p.dtype, [&](auto element) {
    dispatch_cell(p.cell, [&](auto cell) {
      parallel(crews.size() * members, threads, [&](int64_t task) {
        const int64_t share = task / members;
        crews[share].join([&] {
          scan_share<decltype(cell), decltype(element)>(p, share / parts, share % parts, parts,
                                                        crews[share]);
        });
      });
    });
  });
}

}  // namespace

void run(const RecurrentForward& p) { scan(p); }
void run(const RecurrentBackward& p) { scan(p); }

ASH_END_ISA
