#include "tokenizer/files/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/has_file.h"

namespace unspool::text {
namespace {

constexpr auto kUsualKeys = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

std::optional<Document> read_if_there(const std::filesystem::path& folder, std::string_view name) {
  if (!has_file(folder, name)) return std::nullopt;
  return Document::read(folder / name);
}

std::optional<Field> find_in(const std::optional<Document>& file, std::string_view key) {
  return file ? file->root().find(key) : std::nullopt;
}

/// A special token is written as its text, or with its flags.
AddedToken special_token_of(Field field) {
  if (field.is_null()) return {};
  AddedToken token = field.is_string() ? AddedToken{.content = field.string()} : AddedToken::load(field);
  token.special = true;
  return token;
}

void append_special_tokens(Field list, std::optional<std::vector<AddedToken>>& tokens) {
  if (!tokens) tokens.emplace();
  for (const Field entry : list.elements()) tokens->push_back(special_token_of(entry));
}

TokenId id_in_key(Field entry) {
  const std::string_view key = entry.key();
  TokenId id = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (error != std::errc() || end != key.data() + key.size()) entry.refuse("the key must be a token id");
  return id;
}

}  // namespace

std::string_view SpecialTokens::text_of(std::string_view key) const {
  const auto found = std::ranges::find(named, key, [](const auto& entry) { return entry.first; });
  return found == named.end() ? std::string_view() : found->second.content;
}

bool SpecialTokens::is_named(std::string_view text) const {
  return std::ranges::any_of(named, [&](const auto& entry) { return entry.second.content == text; });
}

void SpecialTokens::set(std::string_view key, const AddedToken& token) {
  const auto found = std::ranges::find(named, key, [](const auto& entry) { return entry.first; });
  if (found == named.end()) {
    named.emplace_back(key, token);
  } else {
    found->second = token;
  }
}

TokenizerConfig::TokenizerConfig(const std::filesystem::path& folder)
    : model_(read_if_there(folder, "config.json")), config_(read_if_there(folder, "tokenizer_config.json")) {
  if (find_in(config_, "added_tokens_decoder")) return;  // It supersedes the older files.
  special_map_ = read_if_there(folder, "special_tokens_map.json");
  added_ = read_if_there(folder, "added_tokens.json");
}

std::optional<Field> TokenizerConfig::find_even_null(std::string_view key) const {
  const std::optional<Field> mapped = special_map_ ? special_map_->root().find_even_null(key) : std::nullopt;
  return mapped || !config_ ? mapped : config_->root().find_even_null(key);
}

std::optional<Field> TokenizerConfig::find(std::string_view key) const {
  const std::optional<Field> field = find_even_null(key);
  return field && field->is_null() ? std::nullopt : field;
}

bool TokenizerConfig::flag(std::string_view key, bool fallback) const {
  const std::optional<Field> field = find(key);
  return field ? field->boolean() : fallback;
}

std::optional<Field> TokenizerConfig::find_in_model(std::string_view key) const { return find_in(model_, key); }

std::string_view TokenizerConfig::model_type() const {
  const std::optional<Field> type = find_in_model("model_type");
  return type ? type->string() : "";
}

SpecialTokens TokenizerConfig::special_tokens(const SpecialNames& defaults) const {
  std::optional<std::vector<AddedToken>> extra = extra_tokens();
  SpecialTokens tokens{.is_open = !extra};
  for (const std::string_view key : kUsualKeys) tokens.set(key, {});
  for (const auto& [key, text] : defaults) tokens.set(key, {.content = text, .special = true});
  for (auto& [key, token] : tokens.named) {
    if (const std::optional<Field> field = find_even_null(key)) token = special_token_of(*field);
  }
  read_other_names(tokens);
  if (const auto older = find("additional_special_tokens"); older && !extra) append_special_tokens(*older, extra);
  if (extra) tokens.extra = std::move(*extra);
  return tokens;
}

// Any key that ends in "_token" names a special token, and so does each key of an object under extra_special_tokens.
void TokenizerConfig::read_other_names(SpecialTokens& tokens) const {
  const auto read_keys = [&](const std::optional<Document>& file, auto is_token) {
    if (!file) return;
    for (const Field field : file->root().members()) {
      if (field.key().ends_with("_token") && std::ranges::count(kUsualKeys, field.key()) == 0 && is_token(field)) {
        tokens.set(field.key(), special_token_of(field));
      }
    }
  };
  read_keys(config_, [](Field field) { return field.is_object() && field.find("__type"); });
  read_keys(special_map_, [](Field field) { return field.is_object() || field.is_string(); });
  read_keys(config_, [](Field field) { return field.is_string(); });
  for (const std::optional<Document>* file : {&config_, &special_map_}) {
    const std::optional<Field> extra = find_in(*file, "extra_special_tokens");
    if (!extra || !extra->is_object()) continue;
    for (const Field field : extra->members()) tokens.set(field.key(), special_token_of(field));
  }
}

std::optional<std::vector<AddedToken>> TokenizerConfig::extra_tokens() const {
  std::optional<std::vector<AddedToken>> tokens;
  const std::optional<Field> newer = find_in(config_, "extra_special_tokens");
  const std::optional<Field> older = find_in(config_, "additional_special_tokens");
  const bool newer_is_empty = !newer || (newer->is_array() ? newer->elements() : newer->members()).size() == 0;
  if (older && newer_is_empty) {
    append_special_tokens(*older, tokens);
  } else if (newer && newer->is_array()) {
    append_special_tokens(*newer, tokens);
  }
  const std::optional<Field> mapped = find_in(special_map_, "extra_special_tokens");
  if (mapped && mapped->is_array()) append_special_tokens(*mapped, tokens);
  return tokens;
}

std::vector<AddedToken> TokenizerConfig::numbered_tokens(std::optional<Field> in_file) const {
  std::map<TokenId, AddedToken> by_id;
  const auto put = [&](TokenId id, Field source, const AddedToken& token) {
    by_id.insert_or_assign(id, token).first->second.stated = {id, source};
  };
  if (const std::optional<Field> entries = find_in(config_, "added_tokens_decoder")) {
    for (const Field entry : entries->members()) put(id_in_key(entry), entry, AddedToken::load(entry));
    in_file.reset();
  }
  if (added_) {
    const SpecialTokens specials = special_tokens({});
    const std::vector<AddedToken> extra = extra_tokens().value_or(std::vector<AddedToken>());
    for (const Field entry : added_->root().members()) {
      const auto names_it = [&](std::string_view key) { return specials.text_of(key) == entry.key(); };
      const bool special =
          std::ranges::any_of(kUsualKeys, names_it) || std::ranges::count(extra, entry.key(), &AddedToken::content) > 0;
      put(entry.integer(kMaxTokenId), entry, {.content = entry.key(), .special = special, .normalized = !special});
    }
  }
  if (in_file) {
    for (const Field entry : in_file->elements()) put(entry["id"].integer(kMaxTokenId), entry, AddedToken::load(entry));
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (const auto& [id, token] : by_id) tokens.push_back(token);
  return tokens;
}

}  // namespace unspool::text
