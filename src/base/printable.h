#pragma once

#include <string>
#include <string_view>

namespace unspool {

/// Text from a file or a server, made short and safe for a terminal.
inline std::string printable(std::string_view text) {
  std::string result(text.substr(0, 200));
  for (char& c : result) {
    if (c < ' ' || c > '~') c = '?';
  }
  return result;
}

}  // namespace unspool
