#pragma once

#include <string>
#include <string_view>

#include "checkpoint/stored_tensor.h"

namespace unspool {

/// Reads a dict of tensors as torch.save() writes it: a zip file, or the container from before PyTorch 1.6. Nothing in
/// the file is run. Throws InputError, naming `origin`.
TensorTable read_torch_file(std::string_view file, const std::string& origin);

}  // namespace unspool
