#pragma once

#include <cstdint>
#include <string_view>

#include "unspool/gpu/sort.h"

namespace unspool::dispatch {

/// The type of an array's items. A complex type is named by the type of its parts.
enum class Type : std::uint8_t {
  kBool,
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kComplexI8,
  kComplexF32,
  kComplexF64,
};

/// By NumPy's name, such as "float32". Throws InputError for any other.
Type type_named(std::string_view name);
std::string_view name_of(Type type);

/// Throws InputError for a type that has no order.
gpu::KeyType key_type(const char* call, Type type);

/// Throws the InputError of a call that has no kernel for the type.
[[noreturn]] void refuse_type(const char* call, Type type);

}  // namespace unspool::dispatch
