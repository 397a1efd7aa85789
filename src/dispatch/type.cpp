#include "dispatch/type.h"

#include <algorithm>
#include <array>
#include <string>

namespace unspool::dispatch {
namespace {

/// In the order of Type.
constexpr std::array<std::string_view, 16> kNames = {
    "bool",   "int8",    "uint8",    "int16",   "uint16",  "int32",        "uint32",    "int64",
    "uint64", "float16", "bfloat16", "float32", "float64", "complex_int8", "complex64", "complex128"};

}  // namespace

Type type_named(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) throw InputError("there is no kernel for " + std::string(name), "type");
  return static_cast<Type>(found - kNames.begin());
}

std::string_view name_of(Type type) { return kNames.at(static_cast<std::size_t>(type)); }

gpu::KeyType key_type(const char* call, Type type) {
  switch (type) {
    case Type::kBool:
    case Type::kU8: return gpu::key_type_of<std::uint8_t>();
    case Type::kI8: return gpu::key_type_of<std::int8_t>();
    case Type::kI16: return gpu::key_type_of<std::int16_t>();
    case Type::kU16: return gpu::key_type_of<std::uint16_t>();
    case Type::kI32: return gpu::key_type_of<std::int32_t>();
    case Type::kU32: return gpu::key_type_of<std::uint32_t>();
    case Type::kI64: return gpu::key_type_of<std::int64_t>();
    case Type::kU64: return gpu::key_type_of<std::uint64_t>();
    case Type::kF16:
    case Type::kBF16: return gpu::key_type_of<gpu::F16>();
    case Type::kF32: return gpu::key_type_of<float>();
    case Type::kF64: return gpu::key_type_of<double>();
    default: refuse_type(call, type);
  }
}

void refuse_type(const char* call, Type type) {
  throw InputError(std::string(call) + ": there is no kernel for " + std::string(name_of(type)), "type");
}

}  // namespace unspool::dispatch
