#pragma once

#include "checkpoint/config.h"
#include "models/layers/token_tables.h"
#include "models/module.h"

namespace unspool {

/// What BART and Marian read alike before their tables.
struct BartBody {
  /// Holds `encoder` and `decoder`.
  Module module;
  int hidden = 0;
  int context = 0;
  bool tied = true;
};

BartBody read_bart_body(const Config& config, const Module& root);

/// Where the two differ: in how tokens and positions enter.
struct BartVariant {
  EncoderDecoderTables tokens;
  Weight encoder_positions;
  Weight decoder_positions;
  bool normalize_embedding = false;
};

Program build_bart_variant(const Config& config, const Module& root, const BartVariant& variant);

}  // namespace unspool
