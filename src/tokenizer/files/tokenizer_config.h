#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/stages/added_tokens.h"

namespace unspool::text {

/// Keys such as "eos_token", with the texts that a class of tokenizer gives them where the files name none.
using SpecialNames = std::vector<std::pair<std::string_view, std::string_view>>;

/// In the order in which transformers numbers those that the vocabulary lacks.
struct SpecialTokens {
  /// Empty for no such token.
  std::string_view text_of(std::string_view key) const;
  bool is_named(std::string_view text) const;
  /// Keeps the place of a key that is there already.
  void set(std::string_view key, const AddedToken& token);

  std::vector<std::pair<std::string_view, AddedToken>> named;
  std::vector<AddedToken> extra;
  /// Whether the class may add to that list.
  bool is_open = false;
};

/// What transformers saves beside a vocabulary: config.json, tokenizer_config.json and, from its older releases,
/// special_tokens_map.json and added_tokens.json. Any of them may be missing.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::filesystem::path& folder);

  std::optional<Field> find(std::string_view key) const;
  bool flag(std::string_view key, bool fallback = false) const;
  /// A key of config.json.
  std::optional<Field> find_in_model(std::string_view key) const;
  /// Empty where it is not given.
  std::string_view model_type() const;

  SpecialTokens special_tokens(const SpecialNames& defaults) const;
  /// The tokens that are listed with ids, in the order of those. `in_file` is the list of tokenizer.json, which counts
  /// only where tokenizer_config.json has none of its own.
  std::vector<AddedToken> numbered_tokens(std::optional<Field> in_file) const;

 private:
  /// Null values too, which switch a default off.
  std::optional<Field> find_even_null(std::string_view key) const;
  void read_other_names(SpecialTokens& tokens) const;
  /// As it stands before special_tokens_map.json's additional_special_tokens are considered.
  std::optional<std::vector<AddedToken>> extra_tokens() const;

  std::optional<Document> model_;
  std::optional<Document> config_;
  std::optional<Document> special_map_;
  std::optional<Document> added_;
};

}  // namespace unspool::text
