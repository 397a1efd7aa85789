#pragma once

#include <string>
#include <string_view>

#include "checkpoint/stored_tensor.h"

namespace unspool {

/// Reads a file's header. Throws InputError, naming `origin`, unless the tensors' sizes agree with their shapes, and
/// the tensors cover the rest of the file with no gap or overlap.
TensorTable read_safetensors(std::string_view file, const std::string& origin);

}  // namespace unspool
