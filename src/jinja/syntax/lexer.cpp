#include "jinja/syntax/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/fail.h"
#include "base/printable.h"
#include "base/utf8.h"
#include "jinja/values/characters.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

// Jinja makes every line break a line feed, and drops the last one.
std::string with_line_feeds(std::string_view source) {
  std::string lines;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) lines += source[i] == '\r' ? '\n' : source[i];
  }
  if (lines.ends_with('\n')) lines.pop_back();
  return lines;
}

std::string_view after_spaces(std::string_view rest) {
  while (!rest.empty() && is_space(text::first_character(rest).code))
    rest.remove_prefix(text::first_character(rest).size);
  return rest;
}

bool drop_prefix(std::string_view& rest, std::string_view prefix) {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

// What follows the end of a tag, if `rest` starts with one.
std::optional<std::string_view> after_tag_end(std::string_view rest, std::string_view end) {
  const bool trims = end != "}}";
  const bool minus = drop_prefix(rest, "-");
  const bool plus = !minus && trims && drop_prefix(rest, "+");
  if (!drop_prefix(rest, end)) return std::nullopt;
  if (minus) return after_spaces(rest);
  if (trims && !plus) drop_prefix(rest, "\n");
  return rest;
}

// The same for a whole tag that holds one word.
std::optional<std::string_view> after_word_tag(std::string_view rest, std::string_view word) {
  if (!drop_prefix(rest, "{%")) return std::nullopt;
  if (!drop_prefix(rest, "-")) drop_prefix(rest, "+");
  rest = after_spaces(rest);
  if (!drop_prefix(rest, word)) return std::nullopt;
  rest = after_spaces(rest);
  if (word != "raw") return after_tag_end(rest, "%}");
  if (drop_prefix(rest, "%}")) return rest;
  return rest.starts_with('-') ? after_tag_end(rest, "%}") : std::nullopt;
}

// The end of the digits from `at` on, with single underscores between them.
size_t digits_end(std::string_view rest, size_t at, std::string_view digits = "0123456789") {
  const auto digit_at = [&](size_t i) { return i < rest.size() && digits.find(rest[i]) != std::string_view::npos; };
  size_t end = at;
  while (digit_at(end) || (end > at && digit_at(end + 1) && rest[end] == '_')) ++end;
  return end;
}

// Reads what follows a backslash.
void read_escape(std::string_view& rest, std::string& out) {
  const text::Character next = text::first_character(rest);
  const char letter = rest[0];
  const bool octal = letter >= '0' && letter <= '7';
  if (!octal) rest.remove_prefix(next.size);
  if (const size_t i = std::string_view("\\'\"abfnrtv").find(letter); i != std::string_view::npos) {
    out += "\\'\"\a\b\f\n\r\t\v"[i];
  } else if (octal || letter == 'x' || letter == 'u' || letter == 'U') {
    const size_t size = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    uint32_t code = 0;
    const auto read = std::from_chars(rest.data(), rest.data() + std::min(size, rest.size()), code, octal ? 8 : 16);
    const auto used = static_cast<size_t>(read.ptr - rest.data());
    if ((!octal && used != size) || code > 0x10FFFF) refuse("a string has a bad escape");
    if (code >= 0xD800 && code <= 0xDFFF) unsupported("a surrogate in a string");
    text::append_character(out, code);
    rest.remove_prefix(used);
  } else if (letter == 'N') {
    unsupported("\\N in a string");
  } else if (next.size > 1) {
    // Jinja escapes the character before it reads escapes, so the two backslashes become one.
    out += python_escape(next.code);
  } else if (letter != '\n') {
    out += {'\\', letter};
  }
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != std::string_view::npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
        tag = rest_.find('{', tag + 1);
      }
      read_text(std::min(tag, rest_.size()));
      if (!rest_.empty()) read_tag();
    }
    emit(Token::Type::kEnd, 0);
    return std::move(tokens_);
  }

 private:
  void move_to(std::string_view rest) {
    line_ += static_cast<int>(std::count(rest_.data(), rest.data(), '\n'));
    rest_ = rest;
  }

  void emit(Token::Type type, size_t size) {
    tokens_.push_back({type, line_, std::string(rest_.substr(0, size))});
    move_to(rest_.substr(size));
  }

  // The byte before the rest, which at the start counts as a line feed.
  char previous() const { return rest_.size() == source_.size() ? '\n' : source_[source_.size() - rest_.size() - 1]; }

  // Reads up to the tag at `size`, which may strip the white space before it.
  void read_text(size_t size) {
    const std::string_view tag = rest_.substr(size);
    const std::string_view sign = tag.substr(std::min(tag.size(), size_t{2}), 1);
    std::string_view kept = rest_.substr(0, size);
    if (sign == "-") {
      while (!kept.empty() && is_space(text::last_character(kept).code)) {
        kept.remove_suffix(text::last_character(kept).size);
      }
    } else if (!tag.empty() && sign != "+" && !tag.starts_with("{{")) {
      const size_t last_line = kept.rfind('\n') + 1;
      if ((last_line > 0 || previous() == '\n') && after_spaces(kept.substr(last_line)).empty()) {
        kept = kept.substr(0, last_line);
      }
    }
    if (!kept.empty()) emit(Token::Type::kText, kept.size());
    move_to(tag);
  }

  void read_tag() {
    if (const auto body = after_word_tag(rest_, "raw")) return read_raw(*body);
    const char type = rest_[1];
    if (type == '#') {
      rest_.remove_prefix(2);
    } else {
      emit(Token::Type::kMark, 2);
    }
    if (!drop_prefix(rest_, "-")) drop_prefix(rest_, "+");
    if (type != '#') return read_code(type == '{' ? "}}" : "%}");
    size_t end = rest_.find("#}");
    if (end == std::string_view::npos) refuse("a comment has no end");
    if (end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+')) --end;
    move_to(after_tag_end(rest_.substr(end), "#}").value_or(rest_));
  }

  void read_raw(std::string_view body) {
    move_to(body);
    for (size_t tag = rest_.find("{%"); tag != std::string_view::npos; tag = rest_.find("{%", tag + 1)) {
      if (const auto after = after_word_tag(rest_.substr(tag), "endraw")) {
        read_text(tag);
        return move_to(*after);
      }
    }
    refuse("'raw' has no 'endraw'");
  }

  void read_code(std::string_view end) {
    // Inside brackets, `}}` closes two dicts. The parser checks that they match.
    int brackets = 0;
    for (move_to(after_spaces(rest_)); !rest_.empty(); move_to(after_spaces(rest_))) {
      if (const auto after = after_tag_end(rest_, end); after && brackets <= 0) {
        tokens_.push_back({Token::Type::kMark, line_, std::string(end)});
        return move_to(*after);
      }
      const char first = rest_[0];
      if (first >= '0' && first <= '9') {
        read_number();
      } else if (first == '\'' || first == '"') {
        read_string();
      } else if (first == '_' || is_letter(text::first_character(rest_).code)) {
        read_name();
      } else {
        brackets += first == '(' || first == '[' || first == '{'   ? 1
                    : first == ')' || first == ']' || first == '}' ? -1
                                                                   : 0;
        read_operator();
      }
    }
  }

  void read_number() {
    const size_t whole = digits_end(rest_, 0);
    size_t end = whole;
    const auto extend = [&](size_t from) { end = digits_end(rest_, from) > from ? digits_end(rest_, from) : end; };
    const auto is_at = [&](size_t i, std::string_view any) { return rest_.substr(i, 1).find_first_of(any) == 0; };
    // In `a.0.1`, both numbers are indexes.
    if (previous() != '.') {
      if (is_at(end, ".")) extend(end + 1);
      if (is_at(end, "eE")) extend(end + (is_at(end + 1, "+-") ? 2 : 1));
    }
    if (end > whole) return emit(Token::Type::kFloat, end);
    if (rest_[0] == '0' && is_at(1, "bBoOxX") && digits_end(rest_, 2, "0123456789abcdefABCDEF") > 2) {
      return emit(Token::Type::kInteger, digits_end(rest_, 2, "0123456789abcdefABCDEF"));
    }
    if (rest_[0] == '0' && digits_end(rest_, 0, "0") != whole) refuse("an integer starts with a zero");
    emit(Token::Type::kInteger, whole);
  }

  void read_string() {
    std::string value;
    std::string_view rest = rest_.substr(1);
    while (!drop_prefix(rest, rest_.substr(0, 1))) {
      if (rest.size() < 2) refuse("a string has no end");
      if (drop_prefix(rest, "\\")) {
        read_escape(rest, value);
      } else {
        value += rest[0];
        rest.remove_prefix(1);
      }
    }
    tokens_.push_back({Token::Type::kString, line_, std::move(value)});
    move_to(rest);
  }

  void read_name() {
    size_t size = 0;
    while (size < rest_.size()) {
      const text::Character next = text::first_character(rest_.substr(size));
      if (next.code != '_' && !is_letter(next.code) && !is_decimal(next.code)) break;
      size += next.size;
    }
    emit(Token::Type::kName, size);
  }

  void read_operator() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Token::Type::kMark, 2);
    }
    if (std::string_view("+-*/%~()[]{}<>=.,:|").find(rest_[0]) == std::string_view::npos) {
      refuse("unexpected character '{}'", rest_[0] > ' ' && rest_[0] <= '~'
                                              ? printable(rest_.substr(0, 1))
                                              : python_escape(text::first_character(rest_).code));
    }
    emit(Token::Type::kMark, 1);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  const std::string lines = with_line_feeds(source);
  return Lexer(lines, line).run();
}

}  // namespace unspool::jinja
