#pragma once

#include <memory>

#include "base/weight.h"

namespace unspool {

/// A matrix as gpt-oss's safetensors files hold it: the codes of neighbouring columns share a byte, and each 32 have an
/// exponent, in a tensor apart. Throws InputError unless its columns are whole groups, which lie inside the files.
Weight mxfp4_weight(Weight::Layout layout, const FilePlace& codes, const FilePlace& exponents);

}  // namespace unspool
