#pragma once

#include <string_view>
#include <vector>

#include "base/fail.h"
#include "base/printable.h"
#include "jinja/syntax/lexer.h"

namespace unspool::jinja {

/// The parser's place among the tokens.
class Cursor {
 public:
  /// One level of the parser's recursion.
  class Level {
   public:
    explicit Level(Cursor& cursor) : depth_(cursor.depth_) {
      if (++depth_ > kMostLevels) refuse("tags and brackets nest more than {} levels deep", kMostLevels);
    }
    Level(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    static constexpr int kMostLevels = 64;

    int& depth_;
  };

  /// `line` follows the current token.
  Cursor(std::vector<Token>& tokens, int& line) : tokens_(tokens), line_(line) { line_ = tokens_[0].line; }

  int line() const { return line_; }
  const Token& peek() const { return tokens_[position_]; }
  bool at(Token::Type type) const { return peek().type == type; }
  /// Whether the token is this mark or name.
  bool at(std::string_view word, size_t ahead = 0) const {
    if (position_ + ahead >= tokens_.size()) return false;
    const Token& token = tokens_[position_ + ahead];
    return (token.type == Token::Type::kMark || token.type == Token::Type::kName) && token.text == word;
  }

  Token& take(Token::Type type, std::string_view wanted) {
    if (!at(type)) refuse_token(wanted);
    Token& token = tokens_[position_++];
    line_ = peek().line;
    return token;
  }
  std::string_view take_name() { return take(Token::Type::kName, "a name").text; }
  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take(peek().type, word);
    return true;
  }
  void expect(std::string_view word) {
    if (!accept(word)) refuse_token(fmt::format("'{}'", word));
  }

  [[noreturn]] void refuse_token(std::string_view wanted) const {
    if (at(Token::Type::kEnd)) refuse("expected {}, but the template ends", wanted);
    refuse("expected {}, but got '{}'", wanted, printable(peek().text));
  }

 private:
  std::vector<Token>& tokens_;
  int& line_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace unspool::jinja
