// Reads Python's values as a kernel's arguments. Tensors describe themselves through the C exchange
// interface of DLPack 1, which takes nanoseconds and needs no torch header.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "arguments.h"

namespace ash {

namespace py = pybind11;

// DLPack's tensor and its exchange interface, as far as they are used.
struct DLTensor {
  enum { kCpu = 1, kCuda = 2 };
  void* data;
  int32_t device_kind, device, dims;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;

  DType dtype() const {
    if (code == 2 && bits >= 16) return bits == 16 ? kFloat16 : bits == 32 ? kFloat32 : kFloat64;
    return code == 4 ? kBFloat16 : code == 6 ? kBool : code == 0 && bits == 64 ? kInt64 : kUnknown;
  }
};

struct Exchange {
  uint32_t major, minor;
  void* unused[4];
  int (*describe)(PyObject*, DLTensor*);
};

class Tensors {
 public:
  // Without an exchange interface of this version, tensors are asked for their attributes.
  static void learn(const py::type& tensor, const py::object& capsule) {
    type_ = reinterpret_cast<PyTypeObject*>(tensor.ptr());
    exchange_ = capsule.is_none() ? nullptr : capsule.cast<py::capsule>().get_pointer<Exchange>();
    if (exchange_ && (exchange_->major != 1 || !exchange_->describe)) exchange_ = nullptr;
  }

  // Every tensor must be on the device of `like`, which must be of this kind.
  Tensors(py::handle like, int device_kind) : like_(describe(like.ptr())) {
    if (like_.device_kind != device_kind)
      throw py::value_error("this kernel is for another device");
  }

  DType dtype() const { return like_.argument.dtype; }
  int device() const { return like_.device; }

  std::vector<Argument> read(const py::dict& values) const {
    std::vector<Argument> arguments;
    arguments.reserve(values.size());
    for (const auto [name, value] : values) {
      arguments.push_back(read(name.cast<std::string_view>(), value.ptr()));
    }
    return arguments;
  }

 private:
  // What a kernel may know of a tensor.
  struct View {
    int device_kind, device;
    Argument argument;
  };

  static View describe(PyObject* tensor) {
    if (!PyObject_TypeCheck(tensor, type_)) throw py::type_error("expected a tensor");
    if (!exchange_) return describe_by_attributes(tensor);
    DLTensor found;
    if (exchange_->describe(tensor, &found)) throw py::error_already_set();
    View view{found.device_kind, found.device, {}};
    view.argument.set_tensor(static_cast<char*>(found.data) + found.byte_offset, found.dtype(),
                             found.dims, found.shape, found.strides);
    return view;
  }

  static View describe_by_attributes(py::handle tensor) {
    const auto is = [&](const char* flag) { return tensor.attr(flag).cast<bool>(); };
    const auto shape = tensor.attr("shape").cast<std::vector<int64_t>>();
    const auto strides = tensor.attr("stride")().cast<std::vector<int64_t>>();
    const std::string name = py::str(tensor.attr("dtype"));
    DType dtype = kFloat32;
    while (dtype != kUnknown && "torch." + name_of(dtype) != name) dtype = DType(dtype + 1);
    const int kind = is("is_cpu") ? DLTensor::kCpu : is("is_cuda") ? DLTensor::kCuda : 0;
    View view{kind, std::max(0, tensor.attr("get_device")().cast<int>()), {}};
    view.argument.set_tensor(reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>()),
                             dtype, shape.size(), shape.data(), strides.data());
    return view;
  }

  Argument read(std::string_view name, PyObject* value) const {
    Argument argument;
    argument.name = name;
    if (value == Py_None) return argument;
    if (PyLong_Check(value) || PyFloat_Check(value)) {
      argument.kind = Argument::kNumber;
      argument.number = PyFloat_AsDouble(value);
    } else if (PyList_Check(value) || PyTuple_Check(value)) {
      argument.kind = Argument::kList;
      argument.items.reserve(PySequence_Fast_GET_SIZE(value));
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); ++i) {
        argument.items.push_back(read(name, PySequence_Fast_GET_ITEM(value, i)));
      }
    } else {
      View tensor = describe(value);
      if (tensor.device_kind != like_.device_kind || tensor.device != like_.device) {
        throw py::value_error(std::string(name) + " is on another device than the input");
      }
      argument = std::move(tensor.argument);
      argument.name = name, argument.on_host = tensor.device_kind == DLTensor::kCpu;
      if (argument.size && !argument.data) {
        throw py::value_error(std::string(name) + " has no memory; its storage was freed");
      }
    }
    return argument;
  }

  static inline PyTypeObject* type_;
  static inline const Exchange* exchange_;
  View like_;
};

}  // namespace ash
