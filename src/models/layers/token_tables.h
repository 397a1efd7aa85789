#pragma once

#include <string_view>
#include <utility>

#include "models/module.h"

namespace unspool {

// Tables are tied as transformers ties them: one that is stored stands in for those that are not, and stored ones that
// differ stay apart. Tied tables are one Weight.

struct TableShape {
  int vocabulary = 0;
  int hidden = 0;
  /// Whether the output layer is tied to the embedding: the config's tie_word_embeddings.
  bool tied = false;
};

/// The weights of an embedding and of an output layer.
std::pair<Weight, Weight> read_table_pair(const Module& embedding, const Module& output, const TableShape& shape);

struct TokenTableNames {
  /// The module that holds everything but the output layer, such as "transformer". A checkpoint may leave it out.
  std::string_view body;
  /// The body's embedding, such as "wte".
  std::string_view embedding;
  std::string_view output = "lm_head";
};

struct TokenTables {
  Module body;
  Weight embedding;
  Weight output;
};

/// For a model without an encoder.
TokenTables read_token_tables(const Module& root, const TokenTableNames& names, const TableShape& shape);

/// The same under Llama's names, which a multimodal checkpoint puts under language_model.
TokenTables read_text_tables(const Module& root, const TableShape& shape);

struct EncoderDecoderTables {
  Weight encoder;
  Weight decoder;
  Weight output;
};

/// For a body whose `encoder` and `decoder` use one table, `shared`.
EncoderDecoderTables read_shared_tables(const Module& body, const Module& output, const TableShape& shape);

}  // namespace unspool
