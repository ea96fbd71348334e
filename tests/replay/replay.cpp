// Runs the kernel calls that a test writes to standard input, away from Python: under sanitizers,
// or on an emulated processor. It serves the CUDA kernels, or with ASH_ISA, that set's CPU kernels.
//
// A call is "kernel dtype buffers arguments", then for each buffer "address size\n" and its bytes,
// then each argument's name and value. Of a buffer's address, only the alignment is kept. The reply
// is a line with "ok" and a number, followed by the buffers; or a line with an error.
#include <deque>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#if defined(ASH_ISA)
#include "cpu/dispatch.h"
#else
#include "cuda/device.cuh"
#endif

std::map<int64_t, char*> moved;

template <class Value = int64_t>
Value next() {
  Value value{};
  std::cin >> value;
  return value;
}

ash::Argument read_argument(std::string_view name) {
  ash::Argument argument;
  argument.name = name;
  const auto kind = next<std::string>();
  if (kind == "number") {
    argument.kind = ash::Argument::kNumber, argument.number = std::stod(next<std::string>());
  }
  if (kind == "list") {
    argument.kind = ash::Argument::kList;
    for (int64_t left = next(); left > 0; --left) argument.items.push_back(read_argument(name));
  }
  if (kind == "tensor") {
    const int64_t address = next(), dtype = next(), dims = next();
    std::vector<int64_t> layout(2 * dims);
    for (int64_t& number : layout) number = next();
    const auto buffer = --moved.upper_bound(address);
    argument.set_tensor(buffer->second + (address - buffer->first), ash::DType(dtype), dims,
                        layout.data(), layout.data() + dims);
  }
  return argument;
}

// Returns a CPU kernel's result, or how many launches a CUDA kernel made.
template <class Kernel>
int64_t run(const Kernel& kernel) {
#if defined(ASH_ISA)
  if constexpr (!std::is_void_v<typename Kernel::Result>) return ash::ASH_ISA::run(kernel);
  ash::ASH_ISA::run(kernel);
  return 0;
#else
  std::deque<std::vector<char>> memory;
  const auto allocate = [&](int64_t bytes) { return memory.emplace_back(bytes, -1).data(); };
  const ash::Allocator allocator = allocate;
  ash::cuda::launches = 0;
  ash::cuda::run(kernel, {0, nullptr, allocator});
  return ash::cuda::launches;
#endif
}

int main() {
  for (std::string kernel; std::cin >> kernel;) {
    const int64_t dtype = next(), buffer_count = next(), argument_count = next();
    std::deque<std::vector<char>> memory;  // exact sizes, so that ASan sees one byte too far
    std::vector<std::string_view> buffers;
    moved = {{0, nullptr}};
    for (int64_t i = 0; i < buffer_count; ++i) {
      const int64_t address = next(), size = next();
      char* start = moved[address] = memory.emplace_back(address % 16 + size).data() + address % 16;
      std::cin.ignore().read(start, size);
      buffers.emplace_back(start, size);
    }
    std::deque<std::string> names;
    std::vector<ash::Argument> arguments;
    for (int64_t i = 0; i < argument_count; ++i) {
      arguments.push_back(read_argument(names.emplace_back(next<std::string>())));
    }
    try {
      int64_t result = -1;
#define RUN_IF_NAMED(Name) \
  if (kernel == #Name) result = run(ash::Name(arguments, ash::DType(dtype)));
#if defined(ASH_ISA)
      ASH_CPU_KERNELS(RUN_IF_NAMED)
#else
      ASH_DEVICE_KERNELS(RUN_IF_NAMED)
#endif
      std::cout << "ok " << result << "\n";
      for (const auto buffer : buffers) std::cout << buffer;
    } catch (const std::out_of_range& error) {
      std::cout << "IndexError " << error.what() << "\n";
    } catch (const std::invalid_argument& error) {
      std::cout << "ValueError " << error.what() << "\n";
    }
    std::cout.flush();
  }
}
