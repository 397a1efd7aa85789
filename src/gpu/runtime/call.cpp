#include "unspool/gpu/runtime/call.h"

#include <algorithm>

#include "unspool/gpu/ptx/guard.h"

namespace unspool::gpu {
namespace {

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace

Call::Call(const char* name, const On& on) : name_(name), on_(on), queue_{on.stream_, current_limits()} {}

Call::~Call() {
  if (scratch_ == nullptr) return;
  ptx::allow(scratch_, scratch_bytes_);
  if (!on_.allocates_) return;
  // cudaFree() waits for the work that uses the memory.
  if (queue_.limits.memory_pools) {
    cudaFreeAsync(scratch_, queue_.stream);
  } else {
    cudaFree(scratch_);
  }
}

void Call::refuse(const char* argument, const std::string& problem) const {
  throw InputError(std::string(name_) + ": " + argument + " " + problem, argument);
}

void Call::require_count(const char* argument, std::int64_t count) const {
  if (count < 0) refuse(argument, "must be 0 or more, not " + std::to_string(count));
}

void Call::require_memory(const char* argument, const void* array, std::int64_t count, std::size_t alignment) const {
  if (count == 0 || measuring()) return;
  if (array == nullptr) refuse(argument, "is null");
  if (address_of(array) % alignment != 0) refuse(argument, "must start at a multiple of " + std::to_string(alignment));
}

void Call::require_apart(const char* argument, const void* array, std::size_t bytes, const char* other_argument,
                         const void* other, std::size_t other_bytes) const {
  const std::uintptr_t start = std::max(address_of(array), address_of(other));
  const std::uintptr_t end = std::min(address_of(array) + bytes, address_of(other) + other_bytes);
  if (start < end && !measuring()) refuse(argument, std::string("overlaps ") + other_argument);
}

void Call::clear(void* memory, std::size_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, queue_.stream), "clear memory for ", name_);
}

bool Call::provide(std::size_t bytes) {
  if (measuring()) {
    *on_.most_bytes_ = std::max(*on_.most_bytes_, bytes);
    return false;
  }
  if (bytes == 0) return true;
  if (on_.allocates_) {
    check(queue_.limits.memory_pools ? cudaMallocAsync(&scratch_, bytes, queue_.stream) : cudaMalloc(&scratch_, bytes),
          "allocate scratch for ", name_);
  } else {
    if (on_.bytes_ < bytes) {
      refuse("scratch", "has " + std::to_string(on_.bytes_) + " bytes, and the call needs " + std::to_string(bytes));
    }
    require_memory("scratch", on_.scratch_, 1, 256);
    scratch_ = on_.scratch_;
  }
  scratch_bytes_ = bytes;
  return true;
}

}  // namespace unspool::gpu
