#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "request/model_settings.h"
#include "unspool/request.h"

namespace unspool {

/// How a checkpoint asks to be decoded.
struct ModelDefaults {
  /// A setting that cannot be followed. It stops the requests that it would act on, unless they override `field`.
  struct Obstacle {
    std::string_view field;
    Acts acts = Acts::kAlways;
    std::string message;
  };

  /// The file's name, for messages.
  std::string origin;
  /// The settings that a request can replace. Unlike a request's, they ask for sampling only by `do_sample`.
  Request fields;
  bool do_sample = false;
  /// These count the prompt, or a decoder's start token, too.
  std::optional<int> max_length;
  std::optional<int> min_length;
  std::vector<TokenId> end_tokens;
  std::vector<TokenId> suppress_tokens;
  std::optional<TokenId> forced_first;
  std::optional<TokenId> forced_last;
  bool renormalize = false;
  /// What a prompt starts with, and keeps when it is cut.
  std::optional<TokenId> begin_token;
  /// Every text must start with it, even where the tokenizer leaves that to a chat template.
  bool needs_begin_token = false;
  /// What the decoder of an encoder-decoder model starts from.
  std::optional<TokenId> start_token;
  std::vector<Obstacle> obstacles;
};

/// Reads a generation_config.json, or the same keys of a config.json. `config` supplies the begin and start tokens
/// where `file` has none. Throws InputError, naming the file and the key.
ModelDefaults read_model_defaults(const Json& file, std::string origin, const Json& config);

}  // namespace unspool
