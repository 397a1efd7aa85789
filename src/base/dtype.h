#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace unspool {

enum class DType { kF32, kF16, kBF16 };

constexpr std::size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

constexpr std::string_view name_of(DType type) {
  return type == DType::kF32 ? "f32" : type == DType::kF16 ? "f16" : "bf16";
}

// C++20 has no 16-bit floating-point types, so the conversions work on the bits.
inline float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
float f16_to_float(std::uint16_t bits);

/// Both round to the nearest value, ties to even.
std::uint16_t float_to_bf16(float value);
std::uint16_t float_to_f16(float value);

/// Copies `count` numbers from one format to another. Neither side needs any alignment.
void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count);

}  // namespace unspool
