// Runs one CUDA kernel call that a test has written to standard input, and prints its buffers.
//
// Input: the kernel's name, then for each field "name value size\n" and `size` bytes. A buffer's
// value is its original address, of which only the alignment is kept; other fields have size 0.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "kernels.h"

int main() {
  std::string kernel, name;
  std::cin >> kernel;
  std::map<std::string, int64_t> fields;
  std::vector<std::vector<char>> memory;  // exact sizes, so that ASan sees one byte too far
  std::vector<std::string_view> buffers;
  for (int64_t value, size; std::cin >> name >> value >> size && std::cin.get();) {
    if (size) {
      char* start = memory.emplace_back(value % 16 + size).data() + value % 16;
      std::cin.read(start, size);
      buffers.emplace_back(start, size);
      value = reinterpret_cast<int64_t>(start);
    }
    fields[name] = value;
  }
  const auto value_of = [&](std::string_view field) { return fields.at(std::string(field)); };
#define RUN_IF_NAMED(Kernel) \
  if (kernel == #Kernel) ash::cuda::run(ash::fill<ash::Kernel>(value_of), {});
  ASH_DEVICE_KERNELS(RUN_IF_NAMED)
  for (const auto buffer : buffers) std::cout << buffer;
}
