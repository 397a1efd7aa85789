#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "decoding/unimplemented.h"
#include "unspool/request.h"

namespace unspool {

/// How a checkpoint asks to be decoded.
struct ModelDefaults {
  struct Unimplemented {
    UnimplementedSetting setting;
    /// As JSON, for messages.
    std::string value;
  };

  /// The file's name, for messages.
  std::string origin;
  /// The settings that a request can replace. Unlike a request's, they ask for sampling only by `do_sample`.
  Request fields;
  bool do_sample = false;
  /// Counts the prompt too.
  std::optional<int> max_length;
  std::vector<TokenId> end_tokens;
  /// Those that the file sets to something other than their neutral value.
  std::vector<Unimplemented> unimplemented;
};

/// Reads a generation_config.json, or the same keys of a config.json. Throws InputError, naming the file and the key.
ModelDefaults read_model_defaults(const Json& file, std::string origin);

}  // namespace unspool
