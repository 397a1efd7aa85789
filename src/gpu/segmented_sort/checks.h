#pragma once

#include <string>

#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/sort.h"

namespace unspool::gpu {

inline void require_key_type(const Call& call, KeyType type) {
  if (type.bytes == 1 || type.bytes == 2 || type.bytes == 4 || type.bytes == 8) return;
  call.refuse("key_type", "must have 1, 2, 4 or 8 bytes, not " + std::to_string(type.bytes));
}

}  // namespace unspool::gpu
