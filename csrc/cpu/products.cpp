#include "cpu/products.h"

#include "cpu/tiles.h"

ASH_BEGIN_ISA

namespace {

// Sized so that a packed block of b and a block of a stay in L2 together.
constexpr int64_t kBlockWords = 400, kBlockColumns = 256;
// The most rows of a task whose output is not of A, so that it has to be summed elsewhere.
constexpr int64_t kStagedRows = 8 * kBlockRows;

struct Task {
  const Product* product;
  Range rows, columns;
};

// Each thread's memory, kept because faulting it in again would cost more than a small product.
template <class A>
struct Workspace {
  Buffer<A> left{kBlockRows * kBlockWords * 2}, right{kBlockWords * kBlockColumns};
  Buffer<A> staged{kStagedRows * kBlockColumns}, bias{kBlockColumns};
};

template <class A>
void read_row(const Matrix& from, int64_t row, Range span, A* to) {
  copy_across<Singles<A>>(from, {row, 1}, span, to, 0);
}

template <class A>
void write_row(const A* from, const Matrix& to, int64_t row, Range span) {
  dispatch_within<A>(to.dtype, [&](auto element) {
    auto* line = to.line<decltype(element)>(row) + span.begin;
    for_vectors<A>(span.size,
                   [&](int64_t j, auto lanes) { lanes.store(line + j, lanes.load(from + j)); });
  });
}

// Adds the sum of each row of a block that was transposed.
template <class Word, class A>
void add_sums(const LeftBlock<Word>& block, int64_t depth, A* totals) {
  const Vector<A> one = broadcast<Vector<A>>(A(1));
  const A ones = Word::across(one, one)[0];
  for_vectors<A>(block.count, [&](int64_t i, auto lanes) {
    Vector<A> even{}, odd{};
    for (int64_t k = 0; k < ceil_div(depth, Word::kDepth); ++k) {
      even = Word::multiply_add(even, &ones, kWhole.load(block.rows[i] + k * block.step));
      std::swap(even, odd);
    }
    lanes.store(totals + i, lanes.load(totals + i) + even + odd);
  });
}

template <class Word>
void run_task(const Task& task) {
  using A = typename Word::A;
  static thread_local const Workspace<A> memory;
  const Product& p = *task.product;
  const Range rows = task.rows, columns = task.columns;
  const bool staged = p.out.dtype != kDType<A>, summing = p.sums.data && columns.begin == 0;
  std::vector<A> sums(summing ? rows.size : 0);
  const int64_t row_blocks = ceil_div(rows.size, kBlockRows);
  Target<A> target;
  if (p.bias.data) read_row(p.bias, 0, columns, memory.bias.data), target.bias = memory.bias.data;

  for (const Term& term : p.terms) {
    const Range all{0, term.a.columns};
    const int64_t blocks = std::max<int64_t>(1, ceil_div(all.size, kBlockWords * Word::kDepth));
    // Dot products end in sums across lanes, which a greater depth makes up for.
    const int64_t few_rows =
        std::max<int64_t>(4, std::min(all.size, kBlockWords) / 25) / Word::kDepth;
    const bool few = p.out.rows <= few_rows && term.b.transposed && !term.a.transposed;
    for (int64_t k = 0; k < blocks; ++k, target.add = true) {
      const Range depth = all.part(k, blocks, kLanes<A>);
      const bool last = &term == &p.terms.back() && k == blocks - 1;
      const RightBlock<Word> right(term.b, depth, few ? Range{} : columns, memory.right.data);
      for (int64_t block = 0; block < row_blocks; ++block) {
        const Range own = rows.part(block, row_blocks, kTileRows);
        // What is finished at once need not outlive its block.
        const int64_t place = last && !target.add ? 0 : own.begin - rows.begin;
        for (int64_t i = 0; i < own.size; ++i) {
          target.rows[i] = staged ? memory.staged.data + (place + i) * kBlockColumns
                                  : p.out.line<A>(own.begin + i) + columns.begin;
        }
        if (few) {
          multiply_unpacked<A>({term.a, own, depth, memory.left.data}, term.b, depth, columns,
                               target);
        } else {
          const LeftBlock<Word> left(term.a, own, depth, memory.left.data);
          multiply(left, right, target);
          if (summing && &term == &p.terms.front()) {
            add_sums(left, depth.size, &sums[own.begin - rows.begin]);
          }
        }
        for (int64_t i = 0; staged && last && i < own.size; ++i) {
          write_row(target.rows[i], p.out, own.begin + i, columns);
        }
      }
    }
  }
  if (summing) write_row(sums.data(), p.sums, 0, rows);
}

template <class Word>
double cycles_of(const Product& p) {
  double depth = 8;
  for (const Term& term : p.terms) depth += double(term.a.columns) / Word::kDepth;
  return (p.out.rows + 8) * p.out.columns * depth / (2 * kLanes<typename Word::A>);
}

// Cuts a product into a multiple of `share` tasks. Each band of rows packs b for itself, and each
// group of columns reads a again, so the cut that repeats the least is chosen.
template <class Word>
void cut(const Product& p, int64_t share, std::vector<Task>& tasks) {
  using A = typename Word::A;
  const int64_t m = p.out.rows, n = p.out.columns;
  if (m == 0 || n == 0) return;
  const bool in_one_go = p.terms.size() == 1 && p.terms[0].a.columns <= kBlockWords * Word::kDepth;
  const int64_t fewest_bands = p.out.dtype == kDType<A> || in_one_go ? 1 : ceil_div(m, kStagedRows);
  const double reread = LeftBlock<Word>::is_read_in_place(p.terms[0].a) ? 0.25 : 1;
  int64_t bands = 0, groups = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t across = 1; across <= share; ++across) {
    if (share % across) continue;
    const int64_t down = share / across;
    const int64_t b = ceil_div(fewest_bands, down) * down;
    const int64_t g = ceil_div(ceil_div(n, kBlockColumns), across) * across;
    const double repeated = double(b) * n + reread * g * m;
    if (repeated < least) least = repeated, bands = b, groups = g;
  }
  bands = std::min(bands, ceil_div(m, kTileRows));
  groups = std::min(groups, ceil_div(n, kLanes<A>));
  for (int64_t band = 0; band < bands; ++band) {
    for (int64_t group = 0; group < groups; ++group) {
      tasks.push_back({&p, Range{0, m}.part(band, bands, kTileRows),
                       Range{0, n}.part(group, groups, kLanes<A>)});
    }
  }
}

template <class Word>
void multiply_all(const std::vector<Product>& products) {
  double total = 0;
  for (const Product& p : products) total += cycles_of<Word>(p);
  const int64_t threads = threads_for(total);
  // Long jobs are cut finer, so that a thread which the system slows down can be helped.
  const int64_t pieces = threads == 1 ? 1 : threads * (total / threads > 4e6 ? 4 : 1);
  std::vector<Task> tasks;
  for (const Product& p : products) {
    cut<Word>(p, std::max<int64_t>(1, pieces * cycles_of<Word>(p) / (total + 1) + 0.8), tasks);
  }
  parallel(tasks.size(), threads, [&](int64_t task) { run_task<Word>(tasks[task]); });
}

}  // namespace

void multiply(const std::vector<Product>& products, DType dtype) {
  dispatch(dtype, [&](auto element) { multiply_all<WordOf<decltype(element)>>(products); });
}

void run(const Products& p) { multiply(p.products, p.dtype); }

ASH_END_ISA
