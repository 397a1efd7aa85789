#include "cli/texts/npy.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <bit>

namespace unspool::cli {

bool is_npy_path(std::string_view path) { return fnmatch("*.npy", std::string(path).c_str(), FNM_CASEFOLD) == 0; }

std::string npy_header(std::int64_t rows, int width) {
  // The magic, the version, and the length of the rest in 16 bits.
  std::string header{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, kNpyHeaderBytes - 10, 0};
  header += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

std::string_view npy_bytes(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace unspool::cli
