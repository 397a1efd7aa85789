#pragma once

#include <cstddef>

#include "unspool/request.h"

namespace unspool {

inline constexpr std::size_t kMaxFiles = 1024;
inline constexpr std::size_t kMaxStopStrings = 64;
inline constexpr std::size_t kMaxStopBytes = 1024;
inline constexpr std::size_t kMaxStopTokens = 1024;
inline constexpr int kMaxChoices = 1024;

/// Throws InputError for a value that is wrong whatever the model.
void check_request(const Request& request);

}  // namespace unspool
