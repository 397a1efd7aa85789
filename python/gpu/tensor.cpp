// Opens a DLPack capsule.

#include <nanobind/ndarray.h>

#include "bindings.h"
#include "call.h"

namespace unspool::python {
namespace {

using ReadOnly = nb::ndarray<nb::ro>;

/// Calls the producer's deleter when it dies.
struct Tensor {
  ReadOnly array;
  bool writable = false;
};

Tensor consume(nb::handle capsule) {
  if (!PyCapsule_CheckExact(capsule.ptr())) throw nb::buffer_error("it gave no capsule");
  // The version comes first, and nanobind would read on whatever it is.
  constexpr const char* kVersioned = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kVersioned) != 0 &&
      *static_cast<std::uint32_t*>(PyCapsule_GetPointer(capsule.ptr(), kVersioned)) != 1) {
    throw nb::buffer_error("its major version is not 1");
  }
  if (nb::ndarray<> array; nb::try_cast(capsule, array, false)) return {ReadOnly(array), true};
  if (ReadOnly array; nb::try_cast(capsule, array, false)) return {array, false};
  throw nb::buffer_error("it gave no unused DLPack capsule");
}

nb::tuple tuple_of(const std::int64_t* numbers, std::size_t count) {
  nb::list list;
  for (std::size_t i = 0; i < count; ++i) list.append(numbers[i]);
  return nb::tuple(list);
}

nb::tuple describe(const Tensor& tensor) {
  const ReadOnly& array = tensor.array;
  const nb::dlpack::dtype type = array.dtype();
  return nb::make_tuple(reinterpret_cast<Address>(array.data()), tuple_of(array.shape_ptr(), array.ndim()),
                        tuple_of(array.stride_ptr(), array.ndim()), nb::make_tuple(type.code, type.bits, type.lanes),
                        nb::make_tuple(array.device_type(), array.device_id()), tensor.writable);
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor").def("describe", describe);
  module.def("consume", consume, nb::arg().none());
}

}  // namespace unspool::python
