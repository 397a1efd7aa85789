#include "tokenizer/files/tokenizer_config.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <utility>

#include "base/has_file.h"

namespace unspool::text {
namespace {

std::optional<Document> read_if_there(const std::filesystem::path& folder, std::string_view name) {
  if (!has_file(folder, name)) return std::nullopt;
  return Document::read(folder / name);
}

/// A special token is written as its text, or with its flags.
AddedToken special_token_of(Field field) {
  AddedToken token = field.is_string() ? AddedToken{.content = field.string()} : AddedToken::load(field);
  token.special = true;
  return token;
}

TokenId id_in_key(Field entry) {
  const std::string_view key = entry.key();
  TokenId id = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (error != std::errc() || end != key.data() + key.size()) entry.refuse("the key must be a token id");
  return id;
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::filesystem::path& folder)
    : config_(read_if_there(folder, "tokenizer_config.json")) {
  if (find("added_tokens_decoder")) return;  // It supersedes the older files.
  special_map_ = read_if_there(folder, "special_tokens_map.json");
  added_ = read_if_there(folder, "added_tokens.json");
}

std::optional<Field> TokenizerConfig::find(std::string_view key) const {
  return config_ ? config_->root().find(key) : std::nullopt;
}

bool TokenizerConfig::flag(std::string_view key) const { return config_ && config_->root().flag(key, false); }

std::optional<Field> TokenizerConfig::find_special(std::string_view key) const {
  const std::optional<Field> mapped = special_map_ ? special_map_->root().find(key) : std::nullopt;
  return mapped ? mapped : find(key);
}

std::string_view TokenizerConfig::special(std::string_view key, std::string_view fallback) const {
  const std::optional<Field> field = find_special(key);
  return field ? special_token_of(*field).content : fallback;
}

std::vector<AddedToken> TokenizerConfig::numbered_tokens() const {
  std::vector<AddedToken> tokens;
  if (const std::optional<Field> entries = find("added_tokens_decoder")) {
    for (const Field entry : entries->members()) {
      tokens.emplace_back(AddedToken::load(entry)).stated = {id_in_key(entry), entry};
    }
  } else if (added_) {
    for (const Field entry : added_->root().members()) {
      tokens.push_back({.content = entry.key(), .normalized = true, .stated = {{entry.integer(kMaxTokenId), entry}}});
    }
  }
  const auto id_of = [](const AddedToken& token) { return token.stated ? token.stated->id : 0; };
  std::ranges::stable_sort(tokens, {}, id_of);
  return tokens;
}

std::vector<AddedToken> TokenizerConfig::added_tokens(const SpecialNames& defaults) const {
  if (flag("split_special_tokens")) find("split_special_tokens")->refuse("is not supported");
  std::vector<AddedToken> tokens = numbered_tokens();
  std::unordered_map<std::string_view, std::size_t> places;
  for (std::size_t place = 0; place < tokens.size(); ++place) places[tokens[place].content] = place;
  const auto add_special = [&](const AddedToken& token) {
    const auto [place, is_new] = places.try_emplace(token.content, tokens.size());
    if (is_new) tokens.push_back(token);
    tokens[place->second].special = true;
  };

  const std::initializer_list<std::pair<std::string_view, std::string_view>> named = {
      {"bos_token", defaults.bos},  {"eos_token", defaults.eos}, {"unk_token", defaults.unk},
      {"sep_token", defaults.sep},  {"pad_token", defaults.pad}, {"cls_token", defaults.cls},
      {"mask_token", defaults.mask}};
  for (const auto& [key, fallback] : named) {
    const std::optional<Field> field = find_special(key);
    add_special(field ? special_token_of(*field) : AddedToken{.content = fallback});
  }
  for (const std::string_view key : {"additional_special_tokens", "extra_special_tokens"}) {
    const std::optional<Field> list = find_special(key);
    if (!list) continue;
    for (const Field entry : list->is_array() ? list->elements() : list->members())
      add_special(special_token_of(entry));
  }
  return tokens;
}

}  // namespace unspool::text
