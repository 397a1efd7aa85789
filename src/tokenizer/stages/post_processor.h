#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/pair_frame.h"
#include "unspool/token.h"

namespace unspool::text {

/// The file's "post_processor": the ids that go before a text and after it, and those around a pair.
struct PostProcessor {
  /// Refuses an id that is not below `id_count`.
  static PostProcessor load(std::optional<Field> stage, std::size_t id_count);
  /// BERT has one `end` between a pair, and RoBERTa two.
  static PostProcessor bert(const std::vector<TokenId>& start, const std::vector<TokenId>& end);
  static PostProcessor roberta(const std::vector<TokenId>& start, const std::vector<TokenId>& end);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  /// Unset for a template that is not the two texts in order, with any token type 1 from the second on.
  std::optional<PairFrame> pair = PairFrame{};
};

}  // namespace unspool::text
