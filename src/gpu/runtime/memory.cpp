#include "unspool/gpu/runtime/memory.h"

#include <string>

#include "unspool/gpu/ptx/guard.h"
#include "unspool/gpu/runtime/check.h"

namespace unspool::gpu {

Buffer Buffer::on_device(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate ", (std::to_string(bytes) + " bytes").c_str());
  return {memory, bytes, [](void* pointer) { cudaFree(pointer); }};
}

Buffer Buffer::on_host(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "lock ", (std::to_string(bytes) + " bytes of host memory").c_str());
  return {memory, bytes, [](void* pointer) { cudaFreeHost(pointer); }};
}

void* Carver::take_bytes(std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t padded = (bytes + ptx::kGuardBytes + kAlignment - 1) / kAlignment * kAlignment;
  char* piece = base_ != nullptr ? base_ + used_ : nullptr;
  if (piece != nullptr) ptx::forbid(piece + bytes, padded - bytes);
  used_ += padded;
  return piece;
}

}  // namespace unspool::gpu
