#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/stages/added_tokens.h"

namespace unspool::text {

/// The texts that a class of tokenizer gives its special tokens where the files name none. Empty for no such token.
struct SpecialNames {
  std::string_view bos, eos, unk, sep, pad, cls, mask;
};

/// What transformers saves beside a vocabulary: tokenizer_config.json and, from its older releases,
/// special_tokens_map.json and added_tokens.json. Any of them may be missing.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::filesystem::path& folder);

  std::optional<Field> find(std::string_view key) const;
  bool flag(std::string_view key) const;
  /// The text of a special token, such as "eos_token".
  std::string_view special(std::string_view key, std::string_view fallback) const;
  /// In the order in which transformers numbers those that the vocabulary lacks.
  std::vector<AddedToken> added_tokens(const SpecialNames& defaults) const;

 private:
  std::optional<Field> find_special(std::string_view key) const;
  std::vector<AddedToken> numbered_tokens() const;

  std::optional<Document> config_;
  std::optional<Document> special_map_;
  std::optional<Document> added_;
};

}  // namespace unspool::text
