#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::cli {

/// A document as its sentences, and what lies between them.
struct Document {
  struct Sentence {
    /// What comes before it and is not language: spaces, line endings, bullets, numbers and rules.
    std::string lead;
    /// On one line.
    std::string text;
    /// Where it starts, from 1.
    std::size_t line = 0;
  };

  std::vector<Sentence> sentences;
  std::string tail;
};

/// Whether the character is of a script that is written without spaces, as Chinese and Japanese are.
bool needs_no_space(char32_t code);

/// Splits valid UTF-8, whose lines end in LF, by Unicode's rules and CLDR's abbreviations. `language`, such as "de",
/// may be empty. Throws InputError for one that is unknown.
Document split_sentences(std::string_view text, const std::string& language);

}  // namespace unspool::cli
