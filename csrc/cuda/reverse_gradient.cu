#include "cuda/device.cuh"

namespace ash::cuda {

namespace {

template <class T, int N>
__global__ void __launch_bounds__(kThreads) reverse(const ReverseGradient p) {
  const int64_t index = thread_index() * N;
  if (index >= p.size) return;
  const auto factor = -*static_cast<const Accumulator<T>*>(p.scale);
  auto values = load<N>(static_cast<const T*>(p.grad) + index);
  ASH_UNROLL
  for (int i = 0; i < N; ++i) values[i] *= factor;
  store<N>(static_cast<T*>(p.grad_x) + index, values);
}

}  // namespace

void run(const ReverseGradient& p, Stream stream) {
  dispatch_width(p.dtype, {p.size}, {p.grad, p.grad_x}, [&](auto element, auto width) {
    constexpr int N = decltype(width)::value;
    launch(reverse<decltype(element), N>, ceil_div(p.size, kThreads * N), kThreads, stream, p);
  });
}

}  // namespace ash::cuda
