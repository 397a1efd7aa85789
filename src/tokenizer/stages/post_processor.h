#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tokenizer/files/document.h"
#include "unspool/token.h"

namespace unspool::text {

/// The file's "post_processor", as it applies to one text: the ids that go before it and after it.
struct PostProcessor {
  /// Refuses an id that is not below `id_count`.
  static PostProcessor load(std::optional<Field> stage, std::size_t id_count);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

}  // namespace unspool::text
