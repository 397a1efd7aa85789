#pragma once

#include <string_view>

namespace unspool::fuzz {

/// Reads a file, and all that it describes. Returns false where the file is refused with an InputError. Any other
/// exception is a fault.
using Reader = bool (*)(std::string_view file);

/// "torch-zip", "torch-legacy", "safetensors", "gguf", "elf" or "jinja". Throws InputError for another name.
Reader find_reader(std::string_view name);

}  // namespace unspool::fuzz
