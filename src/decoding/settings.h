#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/step.h"
#include "decoding/model_defaults.h"
#include "unspool/request.h"

namespace unspool {

/// A request with every default filled in.
struct Settings {
  std::vector<TokenId> prompt;
  /// The most tokens, with the prompt.
  int max_length = 0;
  int choices = 1;
  /// Without its key, which differs for each draw.
  Sampling sampling;
  /// Set where the request samples.
  std::optional<std::uint64_t> seed;
  std::vector<TokenId> end_tokens;
  std::vector<std::string> stop;
  int alternatives = 0;
  bool echo = false;

  int prompt_length() const { return static_cast<int>(prompt.size()); }
  bool generates() const { return max_length > prompt_length(); }

  /// Chooses the token at `position` of choice number `choice`. The caller sets the offset and the slot.
  Pick choose(int choice, int position) const;
  /// Scores the prompt's token at `position`. The caller sets the offset.
  Pick score(int position) const;
};

struct ModelLimits {
  int vocabulary = 0;
  int context = 0;
};

/// Applies the model's defaults to a request whose prompt is `prompt`. Throws InputError, naming the field.
Settings resolve_settings(const Request& request, std::vector<TokenId> prompt, const ModelDefaults& defaults,
                          const ModelLimits& limits);

}  // namespace unspool
