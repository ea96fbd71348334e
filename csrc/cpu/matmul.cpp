#include "matmul.h"

#include "cpu/packed_product.h"

ASH_BEGIN_ISA

namespace {

// Sized so that a packed block of b and a block of a stay in L2 together.
constexpr int64_t kBlockDepth = 400, kBlockColumns = 256, kBlockRows = 48;
constexpr int64_t kFewRows = 12;

void multiply_block(const Matmul& p, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  const auto start_of = [&](Strided<float> c, bool first) -> Strided<const float> {
    if (first && !p.accumulate) return {p.bias ? p.bias + left : nullptr, 0, 1};
    return {c.data, c.row, 1};
  };
  if (p.m <= kFewRows && p.a_col == 1 && p.b_row == 1) {
    const Strided<float> c{p.c + left, p.c_row, 1};
    return multiply_unpacked({p.a, p.a_row, 1}, p.m,
                             Strided<const float>{p.b, 1, p.b_col}.from(0, left), p.k, right - left,
                             start_of(c, true), c);
  }
  const int64_t most_depth = ceil_div(p.k, ceil_div(p.k, kBlockDepth));
  PackedMatrix<float> packed(most_depth, right - left);
  Buffer<float> gathered(p.a_col == 1 ? 0 : most_depth * kBlockRows);

  for (int64_t k = 0; k < p.k; k += most_depth) {
    const int64_t depth = std::min(most_depth, p.k - k);
    packed.pack(Strided<const float>{p.b, p.b_row, p.b_col}.from(k, left), depth);
    for (int64_t i = top; i < bottom; i += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, bottom - i);
      auto a = Strided<const float>{p.a, p.a_row, p.a_col}.from(i, k);
      if (p.a_col != 1) {  // Far-apart columns would evict one another from the cache.
        for (int64_t d = 0; d < depth; ++d) {
          for_vectors<float>(rows, [&](int64_t r, auto lanes) {
            lanes.store(gathered.data + d * kBlockRows + r, lanes.load(a.data + d * a.col + r));
          });
        }
        a = {gathered.data, 1, kBlockRows};
      }
      const auto c = Strided<float>{p.c, p.c_row, 1}.from(i, left);
      packed.multiply(a, rows, start_of(c, k == 0), c);
    }
  }
}

}  // namespace

void run(const Matmul& p) {
  constexpr int64_t L = kLanes<float>;
  const int64_t threads = threads_for(double(p.m + 8) * p.n * p.k / (2 * L));
  const int64_t vectors = ceil_div(p.n, L);
  // Each band of rows packs b for itself, so short matrices are split by column only.
  const int64_t bands = std::clamp<int64_t>(p.m / 128, 1, threads);
  const int64_t share = ceil_div(threads, bands);
  const int64_t groups = std::min(vectors, ceil_div(ceil_div(p.n, kBlockColumns), share) * share);
  parallel(bands * groups, threads, [&](int64_t task) {
    const int64_t band = task % bands, group = task / bands;
    multiply_block(p, p.m * band / bands, p.m * (band + 1) / bands, vectors * group / groups * L,
                   std::min(p.n, vectors * (group + 1) / groups * L));
  });
}

ASH_END_ISA
