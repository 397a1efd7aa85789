#include "base/dtype.h"

#include <cmath>
#include <cstring>

namespace unspool {
namespace {

float load(const std::byte* from, DType type) {
  if (type == DType::kF32) {
    float value = 0;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  return type == DType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
}

void store(std::byte* to, DType type, float value) {
  if (type == DType::kF32) {
    std::memcpy(to, &value, sizeof value);
    return;
  }
  const std::uint16_t bits = type == DType::kF16 ? float_to_f16(value) : float_to_bf16(value);
  std::memcpy(to, &bits, sizeof bits);
}

std::uint32_t shift_to_nearest_even(std::uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

}  // namespace

float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  if (magnitude >= 0x0400) return std::bit_cast<float>(sign | ((magnitude << 13) + (112U << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
}

std::uint16_t float_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  return static_cast<std::uint16_t>(shift_to_nearest_even(std::bit_cast<std::uint32_t>(value), 16));
}

std::uint16_t float_to_f16(float value) {
  if (std::isnan(value)) return 0x7e00;
  const std::uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  std::uint32_t bits = 0x7c00;
  if (magnitude < 0x1p-14F) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
    bits = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  } else if (magnitude < 65520.0F) {
    bits = shift_to_nearest_even(std::bit_cast<std::uint32_t>(magnitude) - (112U << 23), 13);
  }
  return static_cast<std::uint16_t>(sign | bits);
}

void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(from_type));
    return;
  }
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  for (std::size_t i = 0; i < count; ++i) {
    store(target + i * size_of(to_type), to_type, load(source + i * size_of(from_type), from_type));
  }
}

}  // namespace unspool
