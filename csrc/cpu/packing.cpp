#include "cpu/simd.h"
#include "recurrent.h"

ASH_BEGIN_ISA

namespace {

int64_t plan_packed(const RecurrentPlan& p) {
  p.offsets[0] = 0;
  for (int64_t step = 0, before = p.batch; step < p.time; before = p.sizes[step++]) {
    if (p.sizes[step] < 1 || p.sizes[step] > before) {
      throw std::invalid_argument("batch_sizes must be positive, and must not rise");
    }
    p.offsets[step + 1] = p.offsets[step] + p.sizes[step];
  }
  for (int64_t rank = 0, length = p.time; rank < p.batch; ++rank) {
    while (length > 0 && p.sizes[length - 1] <= rank) --length;
    p.order[rank] = rank, p.lengths[rank] = length;
  }
  std::iota(p.tokens, p.tokens + p.offsets[p.time], 0);
  return p.offsets[p.time];
}

}  // namespace

int64_t run(const RecurrentPlan& p) {
  if (p.sizes) return plan_packed(p);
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
    for (int64_t token = row * p.time, step = 0; step < length[row]; ++token) {
      if (!p.mask || p.mask[token]) p.tokens[p.offsets[step++] + rank] = token;
    }
  }
  return p.offsets[p.time];
}

int64_t run(const DistinctRows& p) {
  // A hash table, so that the cost follows the tokens and not the rows that they could have used.
  int bits = 1;
  while ((int64_t(1) << bits) < 2 * p.count) ++bits;
  std::vector<int64_t> places(int64_t(1) << bits, -1), sizes;
  for (int64_t token = 0; token < p.count; ++token) {
    const int64_t row = p.index[p.tokens[token]];
    check_index(row, p.table_rows);
    uint64_t slot = uint64_t(row) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (places[slot] >= 0 && p.rows[places[slot]] != row) slot = (slot + 1) % places.size();
    if (places[slot] < 0) p.rows[places[slot] = sizes.size()] = row, sizes.push_back(0);
    ++sizes[p.sources[token] = places[slot]];
  }
  std::partial_sum(sizes.begin(), sizes.end(), p.starts);
  for (int64_t token = p.count - 1; token >= 0; --token) {
    p.grouped[--p.starts[p.sources[token]]] = token;
  }
  return sizes.size();
}

ASH_END_ISA
