#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/utf8.h"
#include "tokenizer/files/document.h"
#include "tokenizer/regex/character_set.h"

namespace unspool::text {

/// Something to look for in valid UTF-8: a string or a regular expression. Threads may share one.
class Pattern {
 public:
  /// Reads {"String": ...} or {"Regex": ...}.
  static Pattern load(Field field);
  /// `text` is not empty.
  static Pattern literal(std::string_view text);
  /// In Oniguruma's syntax.
  static Pattern regex(std::string_view source);
  static Pattern any_of(const CharacterSet& set);

  /// Calls visit(span, is_match) for each match and each stretch between matches, in order.
  template <class Visit>
  void scan(std::string_view text, Visit&& visit) const {
    std::size_t done = 0;
    for (std::optional<Span> match = find(text, 0); match; match = find_after(text, done)) {
      if (done < match->begin) visit(Span{done, match->begin}, false);
      visit(*match, true);
      done = match->end;
    }
    if (done < text.size()) visit(Span{done, text.size()}, false);
  }

  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  class Regex;

  std::optional<Span> find(std::string_view text, std::size_t from) const;
  /// As find, but passes over an empty match at the end of the match before.
  std::optional<Span> find_after(std::string_view text, std::size_t previous_end) const;

  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace unspool::text
