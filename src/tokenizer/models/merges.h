#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/vocabulary.h"

namespace unspool::text {

/// The ranked rules of BPE, each of which joins two neighbouring tokens into one.
class Merges {
 public:
  /// Reads a list whose rules are written ["a", "b"] or "a b".
  Merges(Field list, const Vocabulary& vocabulary);
  /// Each rule is written "a b". Throws InputError, whose message goes on from the list's name.
  Merges(std::span<const std::string_view> list, const Vocabulary& vocabulary);
  /// SentencePiece's rules: any two tokens that spell a third are joined, the highest score first. There is a score for
  /// each id, and NaN for a token that no rule may make.
  static Merges by_score(std::span<const float> scores, const Vocabulary& vocabulary);

  /// Applies the first-ranked rule that fits, at its leftmost place, until none does. The result is at the front of
  /// `ids`, and its length is returned. Takes O(n log n) time.
  std::size_t apply(std::span<TokenId> ids) const;

  /// False only where no rule joins a token that ends in `left` to one that begins with `right`. Text can be cut there
  /// and its parts merged alone, which keeps them short even where the whole text is one word.
  bool may_join(char32_t left, char32_t right) const { return joints_[joint(left, right)]; }

 private:
  static constexpr int kJointBits = 18;
  static constexpr std::uint32_t kNoRank = UINT32_MAX;
  static constexpr std::uint64_t kNoPair = UINT64_MAX;
  static constexpr std::uint64_t kHashFactor = 0x9E3779B97F4A7C15;

  struct Rule {
    std::uint64_t pair = kNoPair;
    std::uint32_t rank = kNoRank;
    TokenId result = 0;
  };

  static std::uint64_t pair_of(std::uint32_t left, std::uint32_t right) { return (std::uint64_t{left} << 32) | right; }
  static std::size_t joint(char32_t left, char32_t right) {
    return (pair_of(left, right) * kHashFactor) >> (64 - kJointBits);
  }

  class ListReader;

  Merges() = default;
  /// Takes all the rules. Of two for one pair, the later counts.
  void index(std::span<const Rule> rules);
  void allow_joint(std::string_view left, std::string_view right);
  /// The slot that holds the pair's rule, or the free one where it belongs.
  std::size_t slot_of(std::uint64_t pair) const;
  /// Its rank is kNoRank where there is none.
  const Rule& rule(TokenId left, TokenId right) const { return rules_[slot_of(pair_of(left, right))]; }
  std::size_t apply_by_scanning(std::span<TokenId> ids) const;
  std::size_t apply_by_heap(std::span<TokenId> ids) const;

  std::vector<Rule> rules_;
  int hash_shift_ = 0;
  std::bitset<std::size_t{1} << kJointBits> joints_;
};

}  // namespace unspool::text
