#include "tokenizer/vocabulary.h"

#include <fmt/core.h>

#include <bit>

namespace unspool::text {
namespace {

std::uint32_t hash_of(std::string_view text) { return static_cast<std::uint32_t>(std::hash<std::string_view>()(text)); }

}  // namespace

Vocabulary::Vocabulary(std::size_t capacity) : slots_(std::bit_ceil(capacity + capacity / 2 + 1)) {}

Vocabulary Vocabulary::load(Field tokens) {
  Vocabulary result(tokens.members().size());
  for (const Field token : tokens.members()) {
    const std::string_view text = token.key();
    const TokenId id = token.integer(kMaxTokenId);
    const std::uint32_t hash = hash_of(text);
    Slot& slot = result.slots_[result.slot_of(text, hash)];
    if (slot.id >= 0) token.refuse("this token is listed twice");
    if (const auto other = result.text(id)) token.refuse(fmt::format("id {} already belongs to \"{}\"", id, *other));
    result.put(text, {hash, id}, slot);
  }
  return result;
}

void Vocabulary::append(std::string_view text) {
  const std::uint32_t hash = hash_of(text);
  put(text, {hash, static_cast<TokenId>(id_count())}, slots_[slot_of(text, hash)]);
}

void Vocabulary::put(std::string_view text, Slot token, Slot& slot) {
  slot = token;
  const TokenId id = token.id;
  if (id >= std::ssize(places_)) places_.resize(id + 1);
  places_[id] = {static_cast<std::uint32_t>(texts_.size()), static_cast<std::uint32_t>(text.size())};
  texts_ += text;
  ++size_;
}

std::optional<TokenId> Vocabulary::find(std::string_view text) const {
  const TokenId id = slots_[slot_of(text, hash_of(text))].id;
  if (id < 0) return std::nullopt;
  return id;
}

std::optional<std::string_view> Vocabulary::text(TokenId id) const {
  if (id < 0 || id >= std::ssize(places_) || places_[id].begin == kNowhere) return std::nullopt;
  return std::string_view(texts_).substr(places_[id].begin, places_[id].size);
}

std::size_t Vocabulary::slot_of(std::string_view text, std::uint32_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t i = hash & mask;; i = (i + 1) & mask) {
    const Slot slot = slots_[i];
    if (slot.id < 0 || (slot.hash == hash && this->text(slot.id) == text)) return i;
  }
}

}  // namespace unspool::text
