#pragma once

#include <fmt/core.h>

#include <cstddef>

#include "unspool/error.h"

namespace unspool {

/// A type of its own, since an agent that is told so in its protocol's words shortens its history and asks again.
class PromptTooLong : public InputError {
 public:
  PromptTooLong(std::size_t given, int most)
      : InputError(fmt::format("the prompt has {} tokens, but the context holds {}", given, most), "prompt"),
        tokens(given),
        context(most) {}

  std::size_t tokens;
  int context;
};

}  // namespace unspool
