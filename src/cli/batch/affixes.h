#pragma once

#include <string>

#include "unspool/request.h"

namespace unspool::cli {

/// --prompt-prefix, --prompt-suffix and --chat.
struct Affixes {
  std::string prefix;
  std::string suffix;
  /// Makes the prompt, with the two around it, a user's message after any that the request has.
  bool as_message = false;

  /// Puts them around the prompt, where truncation spares them. Throws InputError for a prompt of token ids.
  void add_to(Request& request) const;
};

}  // namespace unspool::cli
