// Reads Python's values as a kernel's arguments. Tensors describe themselves through the C exchange
// interface of DLPack 1, which takes nanoseconds and needs no torch header.
#pragma once

#include <pybind11/pybind11.h>

#include "arguments.h"

namespace ash {

namespace py = pybind11;

// DLTensor and DLPackExchangeAPI, as far as they are used.
struct Described {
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
  int (*describe)(PyObject*, Described*);
};

class Tensors {
 public:
  static void learn(const py::type& tensor) {
    type_ = reinterpret_cast<PyTypeObject*>(tensor.ptr());
    exchange_ =
        tensor.attr("__dlpack_c_exchange_api__").cast<py::capsule>().get_pointer<Exchange>();
    if (exchange_->major != 1 || !exchange_->describe) {
      throw py::import_error("this torch lacks DLPack 1's exchange interface");
    }
  }

  // Every tensor must be on the device of `like`, which must be of this kind.
  Tensors(py::handle like, int device_kind) : like_(describe(like.ptr())) {
    if (like_.device_kind != device_kind)
      throw py::value_error("this kernel is for another device");
  }

  DType dtype() const { return like_.dtype(); }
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
  static Described describe(PyObject* tensor) {
    if (!PyObject_TypeCheck(tensor, type_)) throw py::type_error("expected a tensor");
    Described described;
    if (exchange_->describe(tensor, &described)) throw py::error_already_set();
    return described;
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
      const Described tensor = describe(value);
      if (tensor.device_kind != like_.device_kind || tensor.device != like_.device) {
        throw py::value_error(std::string(name) + " is on another device than the input");
      }
      argument.set_tensor(static_cast<char*>(tensor.data) + tensor.byte_offset, tensor.dtype(),
                          tensor.dims, tensor.shape, tensor.strides);
      if (argument.size && !tensor.data) {
        throw py::value_error(std::string(name) + " has no memory; its storage was freed");
      }
    }
    return argument;
  }

  static inline PyTypeObject* type_;
  static inline const Exchange* exchange_;
  Described like_;
};

}  // namespace ash
