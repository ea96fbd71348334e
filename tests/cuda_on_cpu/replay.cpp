// Runs one CUDA kernel call that a test has written to standard input, and prints its buffers.
//
// Input: "kernel dtype buffers", then for each buffer "address size\n" and its bytes, then each
// argument's name and value. Of a buffer's original address, only the alignment is kept.
#include <deque>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "kernels.h"

std::map<int64_t, char*> moved;

int64_t next() {
  int64_t number;
  std::cin >> number;
  return number;
}

ash::Argument read_argument(std::string_view name) {
  ash::Argument argument;
  argument.name = name;
  std::string kind;
  std::cin >> kind;
  if (kind == "number") argument.kind = ash::Argument::kNumber, argument.number = next();
  if (kind == "list") {
    argument.kind = ash::Argument::kList;
    for (int64_t left = next(); left > 0; --left) argument.items.push_back(read_argument(name));
  }
  if (kind == "tensor") {
    const int64_t address = next(), dtype = next(), dims = next();
    std::vector<int64_t> layout(2 * dims);
    for (int64_t& number : layout) number = next();
    argument.set_tensor(moved.at(address), ash::DType(dtype), dims, layout.data(),
                        layout.data() + dims);
  }
  return argument;
}

int main() {
  std::string kernel;
  std::cin >> kernel;
  const auto dtype = ash::DType(next());
  std::vector<std::vector<char>> memory;  // exact sizes, so that ASan sees one byte too far
  std::vector<std::string_view> buffers;
  for (int64_t left = next(); left > 0; --left) {
    const int64_t address = next(), size = next();
    char* start = moved[address] = memory.emplace_back(address % 16 + size).data() + address % 16;
    std::cin.ignore().read(start, size);
    buffers.emplace_back(start, size);
  }
  std::deque<std::string> names;
  std::vector<ash::Argument> arguments;
  while (std::cin >> names.emplace_back()) arguments.push_back(read_argument(names.back()));
#define RUN_IF_NAMED(Name) \
  if (kernel == #Name) ash::cuda::run(ash::Name(arguments, dtype), {});
  ASH_DEVICE_KERNELS(RUN_IF_NAMED)
  for (const auto buffer : buffers) std::cout << buffer;
}
