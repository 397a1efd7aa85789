#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace unspool::text {

/// A set of code points. The named ones are measured from the `tokenizers` package, so that ids do not depend on the
/// Unicode version of any library on this machine.
class CharacterSet {
 public:
  struct Range {
    char32_t first = 0;
    char32_t last = 0;
  };

  /// A general category, such as "L" or "Lu". Nothing for another name, or for one that holds unassigned code points.
  static std::optional<CharacterSet> category(std::string_view name);
  /// Unicode's White_Space, which is also `\s`.
  static const CharacterSet& space();
  /// What the Digits pre-tokenizer takes for a digit.
  static const CharacterSet& numeric();
  /// What the Punctuation pre-tokenizer takes for punctuation.
  static const CharacterSet& punctuation();
  /// What may not touch a `single_word` token.
  static const CharacterSet& word();
  /// What takes part in Unicode normalisation. Any other character stays as it is, and parts its neighbours.
  static const CharacterSet& normalizing();
  /// What BertNormalizer drops, what it strips as an accent, and what it puts spaces around.
  static const CharacterSet& control();
  static const CharacterSet& accent();
  static const CharacterSet& chinese();

  bool contains(char32_t code) const;
  CharacterSet complement() const;
  CharacterSet with(const CharacterSet& other) const;
  /// In order, and not touching.
  std::span<const Range> ranges() const { return ranges_; }

 private:
  /// The union of the stored sets whose names begin with `prefix`.
  static CharacterSet load(std::string_view prefix);
  static CharacterSet of(std::vector<Range> ranges);

  std::vector<Range> ranges_;
};

}  // namespace unspool::text
