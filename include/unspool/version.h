#pragma once

#include <string_view>

namespace unspool {

/// Such as "0.1.0".
std::string_view version();

}  // namespace unspool
