#pragma once

#include <cstddef>
#include <memory>

namespace unspool::gpu {

/// Owns memory that kernels can address.
class Buffer {
 public:
  Buffer() = default;
  static Buffer on_device(std::size_t bytes);
  /// Page-locked, and at the same address for the host and the device.
  static Buffer on_host(std::size_t bytes);

  char* data() const { return static_cast<char*>(memory_.get()); }
  std::size_t size() const { return size_; }

  template <class T>
  T* as() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  using Release = void (*)(void*);
  Buffer(void* memory, std::size_t size, Release release) : memory_(memory, release), size_(size) {}

  std::unique_ptr<void, Release> memory_{nullptr, nullptr};
  std::size_t size_ = 0;
};

/// Hands out aligned pieces of one allocation. Run the same code twice, first without memory to learn the size, so that
/// the size and the use of a workspace cannot disagree.
class Carver {
 public:
  Carver() = default;
  explicit Carver(const Buffer& buffer) : base_(buffer.data()) {}
  explicit Carver(void* memory) : base_(static_cast<char*>(memory)) {}

  template <class T>
  T* take(std::size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  std::size_t bytes() const { return used_; }

 private:
  void* take_bytes(std::size_t bytes);

  char* base_ = nullptr;
  std::size_t used_ = 0;
};

}  // namespace unspool::gpu
