#include "recurrent.h"

#include <numeric>
#include <optional>

#include "cpu/activations.h"
#include "cpu/packed_product.h"

ASH_BEGIN_ISA

namespace {

#include "recurrent_cell.h"

// Rows that go through the product and the cells together, while their gates are still in cache.
constexpr int64_t kBlockRows = 48;

// The product with the recurrent weights, in the form that suits the type and the amount of work.
template <class T>
class StepProduct {
  using A = Accumulator<T>;
#if defined(ASH_ISA_avx512bf16)
  static constexpr bool kCanPair = std::is_same_v<T, BFloat16>;
#else
  static constexpr bool kCanPair = false;
#endif

 public:
  StepProduct(Strided<const T> weight, int64_t depth, int64_t columns, int64_t all_rows)
      : weight_(weight), depth_(depth), columns_(columns) {
    if (all_rows == 0 || (weight.row == 1 && all_rows <= kFewRows)) return;
    if constexpr (kCanPair) {
      if (depth % 2 == 0 && columns > 1) {
        paired_.emplace(depth / 2, columns).pack_pairs(weight, depth / 2);
        narrowed_.emplace(kBlockRows * depth);
        return;
      }
    }
    packed_.emplace(depth, columns).pack(weight, depth);
  }

  void operator()(const A* from, A* to, int64_t rows, int64_t pitch) const {
    if (packed_) return packed_->multiply({from, pitch, 1}, rows, {}, {to, pitch, 1});
    if constexpr (kCanPair) {
      if (paired_) {
        for (int64_t row = 0; row < rows; ++row) {
          for_vectors<T>(depth_, [&](int64_t k, auto lanes) {
            lanes.store(narrowed_->data + row * depth_ + k, lanes.load(from + row * pitch + k));
          });
        }
        const A* pairs = reinterpret_cast<const A*>(narrowed_->data);
        return paired_->multiply({pairs, depth_ / 2, 1}, rows, {}, {to, pitch, 1});
      }
    }
    multiply_unpacked<A>({from, pitch, 1}, rows, weight_, depth_, columns_, {}, {to, pitch, 1});
  }

 private:
  static constexpr int64_t kFewRows = 16;
  Strided<const T> weight_;
  int64_t depth_, columns_;
  std::optional<PackedMatrix<A>> packed_;
  std::optional<PackedMatrix<A, true>> paired_;
  std::optional<Buffer<T>> narrowed_;
};

// Scans one direction for the ranks first, first + stride, ..., so that shares are equally long.
template <class Cell, class T, class Kernel>
void scan_share(const Kernel p, int64_t direction, int64_t first, int64_t stride) {
  constexpr bool kForward = std::is_same_v<Kernel, RecurrentForward>;
  const int64_t H = p.hidden, gates = Cell::kGates * H, pitch = stride * (2 * H + gates);
  const T* weight = static_cast<const T*>(direction ? p.weight1 : p.weight0);
  const int64_t fed_back = p.steps > 1 ? p.offsets[p.steps] - p.offsets[1] : 0;
  const StepProduct<T> multiply({weight, kForward ? 1 : H, kForward ? H : 1}, kForward ? H : gates,
                                kForward ? gates : H, fed_back);

  for (int64_t i = 0; i < p.steps; ++i) {
    const int64_t step = kForward ? i : p.steps - 1 - i;
    const int64_t alive = p.offsets[step + 1] - p.offsets[step];
    for (int64_t top = first; top < alive; top += kBlockRows * stride) {
      const int64_t rows = std::min(kBlockRows, ceil_div(alive - top, stride));
      const Site<Cell, T> block(p, direction, step, top);
      if (kForward && step) multiply(block.hidden, block.gates, rows, pitch);
      for (int64_t row = 0; row < rows; ++row) {
        const Site<Cell, T> at(p, direction, step, top + row * stride);
        for_vectors<T>(H,
                       [&](int64_t unit, auto lanes) { advance(p, at, direction, unit, lanes); });
      }
      if (!kForward && step) multiply(block.gates, block.hidden, rows, pitch);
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
