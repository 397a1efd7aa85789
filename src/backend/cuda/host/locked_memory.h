#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace unspool::cuda {

/// Lets kernels read host memory that someone else allocated, and which outlives this. Unlike gpu::Buffer::on_host(),
/// that may lie in huge pages.
class LockedMemory {
 public:
  explicit LockedMemory(std::span<std::byte> memory);

  const char* on_device() const { return static_cast<const char*>(on_device_); }

 private:
  std::unique_ptr<void, void (*)(void*)> locked_;
  void* on_device_ = nullptr;
};

}  // namespace unspool::cuda
