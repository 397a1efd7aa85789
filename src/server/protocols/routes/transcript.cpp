#include "server/protocols/routes/transcript.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace unspool::server {
namespace {

template <class Items>
void extend(Items& items, const Items& more) {
  items.insert(items.end(), more.begin(), more.end());
}

std::string name_by_id(TokenId id) { return fmt::format("token_id:{}", id); }

}  // namespace

Transcript::Transcript(const std::optional<Tokenizer>& tokenizer, Options options)
    : tokenizer_(&tokenizer), options_(options), last_{.character = options.first_character} {}

void Transcript::add(const Completion& delta) {
  extend(whole_.text, delta.text);
  extend(whole_.token_ids, delta.token_ids);
  extend(whole_.logprobs, delta.logprobs);
  extend(whole_.top_logprobs, delta.top_logprobs);
  whole_.finish_reason = delta.finish_reason;
  whole_.beam_score = delta.beam_score;

  if (!options_.typed.empty()) {
    if (whole_.text.empty() && !finished()) return;
    std::string bytes;
    for (const TokenId id : whole_.token_ids) bytes += visible_bytes(id);
    const std::string_view typed = std::exchange(options_.typed, {});
    retyped_ = typed.substr(typed.size() - retyped_bytes(typed, bytes, whole_.text));
  }
  while (placed() < whole_.token_ids.size() && place_next()) {
  }
}

bool Transcript::place_next() {
  const std::string bytes = visible_bytes(whole_.token_ids[placed()]);
  const std::size_t retyped = std::min(bytes.size(), retyped_.size());
  const std::optional<std::size_t> byte =
      aligner_.place(std::string_view(bytes).substr(retyped), whole_.text, finished());
  if (!byte) return false;
  last_.character += count_characters(std::string_view(whole_.text).substr(last_.byte, *byte - last_.byte));
  last_.byte = *byte;
  places_.push_back({last_.byte, last_.character - count_characters(retyped_)});
  retyped_.remove_prefix(retyped);
  return true;
}

std::string Transcript::visible_bytes(TokenId id) const {
  if (!*tokenizer_) return {};
  const Tokenizer& tokenizer = **tokenizer_;
  std::string bytes = tokenizer.token_bytes(id);
  if (options_.shows_special || !tokenizer.is_special(id)) return bytes;
  // The one that a tokenizer puts first must not be looked for further on.
  const bool shown = options_.is_prompt && (placed() > 0 || whole_.text.starts_with(bytes));
  return shown ? bytes : std::string();
}

std::string token_name(const std::optional<Tokenizer>& tokenizer, TokenId id) {
  std::string bytes = tokenizer ? tokenizer->token_bytes(id) : std::string();
  if (bytes.empty()) return name_by_id(id);
  if (text::valid_prefix_size(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return name;
}

std::optional<std::size_t> Transcript::score_index(std::size_t token) const {
  if (!options_.is_prompt) return token;
  return token > 0 ? std::optional(token - 1) : std::nullopt;
}

void Transcript::write_name(JsonWriter& json, std::size_t token) const { json.value(name_of(whole_.token_ids[token])); }

void Transcript::write_logprob(JsonWriter& json, std::size_t token) const {
  const std::optional<std::size_t> index = score_index(token);
  index ? json.value(whole_.logprobs.at(*index)) : json.null();
}

// The chosen token is always among them. Two tokens may spell the same, and an object cannot hold a key twice.
void Transcript::write_alternatives(JsonWriter& json, std::size_t token) const {
  const std::optional<std::size_t> index = score_index(token);
  if (!index) {
    json.null();
    return;
  }
  const TokenId chosen = whole_.token_ids[token];
  std::vector<TokenLogprob> alternatives;
  if (!whole_.top_logprobs.empty()) alternatives = whole_.top_logprobs.at(*index);
  if (std::ranges::count(alternatives, chosen, &TokenLogprob::id) == 0) {
    alternatives.push_back({chosen, whole_.logprobs.at(*index)});
  }
  std::vector<std::string> names{name_of(chosen)};
  json.begin_object();
  for (const auto& [id, logprob] : alternatives) {
    std::string name = name_of(id);
    if (id != chosen && std::ranges::count(names, name) > 0) name = name_by_id(id);
    json.field(name, logprob);
    names.push_back(std::move(name));
  }
  json.end_object();
}

void Transcript::write_offset(JsonWriter& json, std::size_t token) const { json.value(places_[token].character); }

}  // namespace unspool::server
