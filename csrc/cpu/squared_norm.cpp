#include "squared_norm.h"

#include "cpu/simd.h"

ASH_BEGIN_ISA

double run(const SquaredNorm& p) {
  constexpr int64_t kPiece = 1 << 14;
  std::vector<double> sums;
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    std::vector<std::pair<const T*, int64_t>> pieces;
    double cycles = 0;
    for (const auto& [data, size] : p.tensors) {
      cycles += size / 4;
      for (int64_t i = 0; i < size; i += kPiece) {
        pieces.emplace_back(static_cast<const T*>(data) + i, std::min(kPiece, size - i));
      }
    }
    sums.resize(pieces.size());
    parallel(pieces.size(), threads_for(cycles),
             [&](int64_t i) { sums[i] = dot(pieces[i].first, pieces[i].first, pieces[i].second); });
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

ASH_END_ISA
