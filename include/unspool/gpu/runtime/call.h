#pragma once

#include <cstdint>
#include <string>

#include "unspool/gpu/call.h"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/runtime/memory.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {

/// One call of a primitive, from the inside: its checks, its scratch and its queue.
class Call {
 public:
  Call(const char* name, const On& on);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Kernels never overlap on it. Its code_capability is the library's, which a user's own instances need not share.
  const Queue& queue() const { return queue_; }
  bool measuring() const { return on_.most_bytes_ != nullptr; }

  /// Throws InputError: "`name`: `argument` `problem`".
  [[noreturn]] void refuse(const char* argument, const std::string& problem) const;
  void require_count(const char* argument, std::int64_t count) const;
  /// Not null and aligned for T, unless the array is empty or the call is only being measured.
  template <class T>
  void require_array(const char* argument, const T* array, std::int64_t count) const {
    require_memory(argument, array, count, alignof(T));
  }
  void require_memory(const char* argument, const void* array, std::int64_t count, std::size_t alignment) const;
  void require_apart(const char* argument, const void* array, std::size_t bytes, const char* other_argument,
                     const void* other, std::size_t other_bytes) const;

  /// Runs carve(Carver&) to learn the size, and again on the memory. False where the call is only being measured, and
  /// must return. Call it once.
  template <class Carve>
  [[nodiscard]] bool take_scratch(Carve carve) {
    Carver measure;
    carve(measure);
    if (!provide(measure.bytes())) return false;
    Carver carver(scratch_);
    carve(carver);
    return true;
  }

  /// Zeroes device memory, in stream order.
  void clear(void* memory, std::size_t bytes) const;

 private:
  bool provide(std::size_t bytes);

  const char* name_;
  On on_;
  Queue queue_;
  void* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace unspool::gpu

#pragma GCC visibility pop
