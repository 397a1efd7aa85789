#pragma once

#include <filesystem>

#include "checkpoint/stored_tensor.h"

namespace unspool {

/// Maps one file and reads its header. Throws InputError unless the tensors' sizes agree with their shapes, and the
/// tensors cover the rest of the file with no gap or overlap.
TensorTable read_safetensors(const std::filesystem::path& path);

}  // namespace unspool
