#pragma once

#include <string>

#include "unspool/request.h"

namespace unspool::cli {

/// --prompt-prefix and --prompt-suffix.
struct Affixes {
  std::string prefix;
  std::string suffix;

  /// Puts them around the prompt, where truncation spares them. Throws InputError for a prompt of token ids.
  void add_to(Request& request) const;
};

}  // namespace unspool::cli
