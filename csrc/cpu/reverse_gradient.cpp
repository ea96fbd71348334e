#include "reverse_gradient.h"

#include "cpu/simd.h"

ASH_BEGIN_ISA

void run(const ReverseGradient& p) {
  dispatch(p.dtype, [&](auto element) {
    using T = decltype(element);
    const auto factor = -*static_cast<const Accumulator<T>*>(p.scale);
    parallel_ranges(p.size, 0.25, [&](int64_t begin, int64_t end) {
      const T* grad = static_cast<const T*>(p.grad) + begin;
      T* grad_x = static_cast<T*>(p.grad_x) + begin;
      for_vectors<T>(end - begin, [&](int64_t i, auto lanes) {
        lanes.store(grad_x + i, factor * lanes.load(grad + i));
      });
    });
  });
}

ASH_END_ISA
