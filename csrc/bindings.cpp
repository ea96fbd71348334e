// The Python module. Each kernel takes a tensor that gives its dtype and device, and its arguments.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <sys/mman.h>

#include "cpu/dispatch.h"
#include "cpu/threads.h"
#include "tensors.h"

namespace py = pybind11;

namespace {

template <class Kernel>
typename Kernel::Result run_on_cpu(py::handle like, const py::dict& values, int isa) {
  const ash::Tensors tensors(like, ash::DLTensor::kCpu);
  const auto arguments = tensors.read(values);
  py::gil_scoped_release unlocked;
  return ash::cpu::run(Kernel(arguments, tensors.dtype()), isa);
}

template <class Kernel>
void run_on_cuda(py::handle like, const py::dict& values, uintptr_t stream) {
  const ash::Tensors tensors(like, ash::DLTensor::kCuda);
  const auto arguments = tensors.read(values);
  // torch's allocator reuses memory only in the order of the stream, so these may be freed at once.
  py::list held;
  uintptr_t next = 0, end = 0;  // Small requests share a block, since each new one costs 3 µs.
  const ash::Allocator allocate = [&](int64_t bytes) {
    const uintptr_t size = ash::ceil_div(bytes, 256) * 256;
    if (size > end - next) {
      const uintptr_t block = std::max<uintptr_t>(size, 1 << 20);
      const py::object memory = like.attr("new_empty")(block / like.attr("itemsize").cast<int>());
      held.append(memory);
      next = memory.attr("data_ptr")().cast<uintptr_t>(), end = next + block;
    }
    return reinterpret_cast<void*>(std::exchange(next, next + size));
  };
  ash::cuda::run(Kernel(arguments, tensors.dtype()),
                 {tensors.device(), reinterpret_cast<void*>(stream), allocate});
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  py::dict cpu, cuda;
#define ASH_BIND_CPU(Kernel) cpu[#Kernel] = py::cpp_function(&run_on_cpu<ash::Kernel>);
  ASH_CPU_KERNELS(ASH_BIND_CPU)
#if defined(ASH_CUDA_ARCHITECTURES)
#define ASH_BIND_CUDA(Kernel) cuda[#Kernel] = py::cpp_function(&run_on_cuda<ash::Kernel>);
  ASH_DEVICE_KERNELS(ASH_BIND_CUDA)
  module.attr("cuda_architectures") = ASH_CUDA_ARCHITECTURES;
  module.def("why_unusable", &ash::cuda::why_unusable);
#else
  module.attr("cuda_architectures") = "";
#endif
  module.attr("cpu") = cpu;
  module.attr("cuda") = cuda;
  module.attr("compiler") = __VERSION__;
  module.attr("isas") = ash::cpu::supported_isas();
  module.attr("is_amd") = ash::cpu::is_amd();
  module.attr("attention_tile") = ash::kAttentionTile;
  module.attr("saved_per_unit") = ash::kSaved;
  module.attr("gradients_per_unit") = ash::kGradients;

  module.def("prefer_huge_pages",
             []([[maybe_unused]] uintptr_t start, [[maybe_unused]] size_t size) {
#if defined(MADV_HUGEPAGE)
               constexpr uintptr_t kPage = 2 << 20;
               const uintptr_t first = (start + kPage - 1) / kPage * kPage,
                               end = (start + size) / kPage * kPage;
               if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
             });
  module.def("learn_tensors", &ash::Tensors::learn);
  module.def("borrow_threads", [](uintptr_t parallel_for, uintptr_t get_num_threads) {
    ash::torch_parallel_for = reinterpret_cast<decltype(ash::torch_parallel_for)>(parallel_for);
    ash::torch_get_num_threads =
        reinterpret_cast<decltype(ash::torch_get_num_threads)>(get_num_threads);
  });
}
