#pragma once

// NumPy's file format, version 1.0, for a matrix of little-endian float32 in row-major order.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace unspool::cli {

/// The same for any shape, so that the count of rows can grow in place.
inline constexpr std::size_t kNpyHeaderBytes = 128;

bool is_npy_path(std::string_view path);
std::string npy_header(std::int64_t rows, int width);
std::string_view npy_bytes(std::span<const float> values);

}  // namespace unspool::cli
