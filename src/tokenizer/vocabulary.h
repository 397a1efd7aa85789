#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"
#include "unspool/token.h"

namespace unspool::text {

/// Tables are indexed by id, so this bounds what a file can make us allocate.
inline constexpr TokenId kMaxTokenId = (1 << 22) - 1;

/// A model's tokens, by text and by id.
class Vocabulary {
 public:
  /// `capacity` is the most tokens that will be added.
  explicit Vocabulary(std::size_t capacity);

  /// Reads an object that maps texts to ids. Refuses a text or an id that is there twice.
  static Vocabulary load(Field tokens);

  /// Gives `text` the next id. An earlier token with that text keeps its id, but is no longer found.
  void append(std::string_view text);
  /// Leaves the next id without a token.
  void skip() { places_.emplace_back(); }

  std::optional<TokenId> find(std::string_view text) const;
  /// Nothing for an id that no token has.
  std::optional<std::string_view> text(TokenId id) const;

  std::size_t size() const { return size_; }
  /// One more than the highest id.
  std::size_t id_count() const { return places_.size(); }

 private:
  static constexpr std::uint32_t kNowhere = UINT32_MAX;
  struct Place {
    std::uint32_t begin = kNowhere;
    std::uint32_t size = 0;
  };
  struct Slot {
    std::uint32_t hash = 0;
    TokenId id = -1;
  };

  void put(std::string_view text, Slot token, Slot& slot);
  /// The slot that holds `text`, or the free one where it belongs.
  std::size_t slot_of(std::string_view text, std::uint32_t hash) const;

  std::string texts_;
  std::vector<Place> places_;
  std::vector<Slot> slots_;
  std::size_t size_ = 0;
};

}  // namespace unspool::text
