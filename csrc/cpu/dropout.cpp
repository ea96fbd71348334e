#include "dropout.h"

#include "cpu/simd.h"

ASH_BEGIN_ISA

namespace {

typedef uint32_t HalfAsManyWords __attribute__((vector_size(ASH_VECTOR_BYTES / 2)));

// MurmurHash3's finaliser, in which each bit of the input flips half of the output's.
template <class W>
ASH_INLINE W mix(W h) {
  h = (h ^ h >> 16) * 0x85ebca6b;
  h = (h ^ h >> 13) * 0xc2b2ae35;
  return h ^ h >> 16;
}

template <class T>
void drop(const Dropout p, int64_t begin, int64_t end) {
  using A = Accumulator<T>;
  using Draws = std::conditional_t<std::is_same_v<T, double>, HalfAsManyWords, Words>;
  const uint32_t first_key = *p.seed, second_key = *p.seed >> 32, limit = p.rate * 0x1p32;
  const A factor = 1 / (1 - p.rate);
  Draws lane;
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
  const T* x = static_cast<const T*>(p.x) + begin;
  T* output = static_cast<T*>(p.output) + begin;
  for_vectors<T>(end - begin, [&](int64_t i, auto lanes) {
    const Draws draws = mix(mix(lane + uint32_t(begin + i + first_key)) ^ second_key);
    const auto kept = __builtin_convertvector(draws >= limit, Vector<T>);  // -1 or 0
    lanes.store(output + i, lanes.load(x + i) * (kept * -factor));
  });
}

}  // namespace

void run(const Dropout& p) {
  dispatch(p.dtype, [&](auto element) {
    parallel_ranges(p.size, 0.5,
                    [&](int64_t begin, int64_t end) { drop<decltype(element)>(p, begin, end); });
  });
}

ASH_END_ISA
