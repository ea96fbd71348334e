// The Python module. Each kernel is a function of a dict that holds its fields as integers.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <sys/mman.h>

#include "cpu/dispatch.h"
#include "cpu/threads.h"

namespace py = pybind11;

namespace {

template <class Kernel>
Kernel from_dict(const py::dict& fields) {
  return ash::fill<Kernel>([&](std::string_view name) {
    return fields[py::str(name.data(), name.size())].cast<int64_t>();
  });
}

template <class Kernel>
void run_on_cpu(const py::dict& fields, int isa) {
  const auto kernel = from_dict<Kernel>(fields);
  py::gil_scoped_release unlocked;
  ash::cpu::run(kernel, isa);
}

template <class Kernel>
void run_on_cuda(const py::dict& fields, int device, uintptr_t stream) {
  const auto kernel = from_dict<Kernel>(fields);
  py::gil_scoped_release unlocked;
  ash::cuda::run(kernel, {device, reinterpret_cast<void*>(stream)});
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
#else
  module.attr("cuda_architectures") = "";
#endif
  module.attr("cpu") = cpu;
  module.attr("cuda") = cuda;
  module.attr("compiler") = __VERSION__;
  module.attr("isas") = ash::cpu::supported_isas();
  module.attr("outruns_blas") = ash::cpu::outruns_blas();
  module.attr("attention_tile") = ash::kAttentionTile;
  module.attr("tape_width") = ash::kTapeWidth;
  module.attr("gradient_width") = ash::kGradientWidth;

  module.def("prefer_huge_pages",
             []([[maybe_unused]] uintptr_t start, [[maybe_unused]] size_t size) {
#if defined(MADV_HUGEPAGE)
               constexpr uintptr_t kPage = 2 << 20;
               const uintptr_t first = (start + kPage - 1) / kPage * kPage,
                               end = (start + size) / kPage * kPage;
               if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
             });
  module.def("borrow_threads", [](uintptr_t parallel_for, uintptr_t get_num_threads) {
    ash::torch_parallel_for = reinterpret_cast<decltype(ash::torch_parallel_for)>(parallel_for);
    ash::torch_get_num_threads =
        reinterpret_cast<decltype(ash::torch_get_num_threads)>(get_num_threads);
  });
}
