#pragma once

#include <string>
#include <string_view>

namespace unspool {

/// Changes ASCII letters only. std::tolower() follows the locale, which a Python process sets.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

}  // namespace unspool
