#pragma once

#include <cstddef>
#include <string_view>

namespace unspool::cpu {

/// Zeroed memory that takes no room until it is touched, in huge pages where the kernel has them.
class Region {
 public:
  /// Throws Error, naming the purpose, where the addresses cannot be had.
  Region(std::size_t bytes, std::string_view purpose);
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  std::byte* data() const { return data_; }
  float* floats() const { return reinterpret_cast<float*>(data_); }

 private:
  std::size_t size_;
  std::byte* data_;
};

}  // namespace unspool::cpu
