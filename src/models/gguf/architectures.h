#pragma once

// Lets the families read a GGUF file as they read a checkpoint of transformers. describe() turns its keys into a
// config, and Tensors (tensors.h) finds each tensor under its GGUF name and undoes what llama.cpp's converter did to
// it.

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/gguf/gguf_file.h"

namespace unspool::gguf {

/// How an architecture's tensors differ from those of transformers.
struct Conversion {
  int experts = 0;
  /// Above 0, rows i and i + half of each query and key head of this size became 2i and 2i + 1.
  int interleaved_head_size = 0;
  /// Above 0, a fused projection of this many heads was regrouped as all queries, all keys and all values.
  int regrouped_heads = 0;
  /// Norms have 1 added.
  bool has_offset_norms = false;
  /// post_attention_layernorm is post_attention_norm, and not ffn_norm.
  bool has_post_attention_norm = false;

  /// Above 0, a delta net's value heads were reordered so that head i uses key head i mod key_heads.
  int key_heads = 0;
  int value_heads = 0;
  /// The channels of its queries and keys, which come before those of the values.
  int key_channels = 0;

  /// The starts of the names of tensors that the model needs no weight for.
  std::vector<std::string> unneeded;
};

struct Description {
  Config config;
  Conversion conversion;
};

/// Throws InputError for an unknown one. It needs none of the file's tensors.
void check_architecture(const GgufFile& file);

/// Throws InputError for an unknown architecture, and for a key that would change the result and is not implemented.
Description describe(const GgufFile& file);

}  // namespace unspool::gguf
