#pragma once

// BERT and its descendants, which are encoders alone: bert, roberta, xlm-roberta and mpnet.

#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "models/module.h"
#include "unspool/token.h"

namespace unspool {

inline constexpr std::string_view kEncoderFamilies = "bert, mpnet, roberta, xlm-roberta";

/// Which row of the table of positions a token takes.
struct PositionRule {
  /// Where set, this token takes the row of its own number, and the others count on from the next.
  std::optional<TokenId> pad;
  /// The rows for token type 1 follow so many for type 0. It is 0 in a model without that type.
  int type_rows = 0;
};

struct Encoder {
  /// It ends in the hidden states.
  Program program;
  PositionRule positions;
};

bool is_encoder(const Config& config);
Encoder build_encoder(const Config& config, const Module& root);
/// Adds the head of a sequence classifier with one label, and gives that label's logit.
ValueId classify(ProgramBuilder& b, ValueId hidden, const Config& config, const Module& root);

}  // namespace unspool
