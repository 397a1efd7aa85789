#pragma once

#include <string_view>

#include "models/module.h"

namespace unspool {

struct TokenTableLayout {
  /// The module that holds everything but lm_head, such as "transformer". A checkpoint may leave this name out.
  std::string_view body;
  /// The body's embedding, such as "wte".
  std::string_view embedding;
  int vocabulary = 0;
  int hidden = 0;
  /// The config's tie_word_embeddings.
  bool tied = false;
};

struct TokenTables {
  Module body;
  Weight embedding;
  /// lm_head's weight. Where the two are tied it has the embedding's identity.
  Weight output;
};

/// Ties as transformers does: either table stands in for the other, and two that are stored and differ stay apart.
TokenTables read_token_tables(const Module& root, const TokenTableLayout& layout);

}  // namespace unspool
