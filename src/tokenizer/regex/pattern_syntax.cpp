#include "tokenizer/regex/pattern_syntax.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <utility>

#include "base/fail.h"
#include "base/lower_case.h"
#include "base/utf8.h"

namespace unspool::text {
namespace {

std::string class_members(const CharacterSet& set) {
  std::string members;
  for (const auto [first, last] : set.ranges()) {
    members += fmt::format(R"(\x{{{:X}}}-\x{{{:X}}})", std::uint32_t{first}, std::uint32_t{last});
  }
  return members;
}

// Oniguruma also folds one character to several, so that "ss" matches U+00DF, and PCRE2 does not.
bool folds_alike(std::string_view group) {
  char previous = 0;
  for (const unsigned char byte : group) {
    if (byte >= 0x80 || byte == '\\' || byte == '^' || byte == '(') return false;
    const std::string pair = previous + lower_case(std::string(1, static_cast<char>(byte)));
    if (pair == "ss" || pair == "st" || pair == "ff" || pair == "fi" || pair == "fl") return false;
    previous = pair[1];
  }
  return true;
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() && {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else if (rest_[0] == '[') {
        open_class();
      } else if (rest_[0] == '(') {
        open_group();
      } else if (rest_[0] == '{') {
        interval();
      } else {
        copy(1);
      }
    }
    return std::move(result_);
  }

 private:
  void escape() {
    if (rest_.size() < 2) reject(1);
    const Character letter = first_character(rest_.substr(1));
    switch (letter.code) {
      case 's':
      case 'S': return put_set(CharacterSet::space(), letter.code == 'S', 2);
      case 'd':
      case 'D': return put_category("Nd", letter.code == 'D', 2);
      case 'p':
      case 'P': return property(letter.code == 'P');
      case 'u': return put_code(rest_.substr(2, 4), 6);
      case 'v': return put_code("B", 2);
      // Without braces, Oniguruma reads a byte where PCRE2 reads a character.
      case 'x': return rest_.size() > 2 && (rest_[2] == '{' || rest_[2] < '8') ? copy(2) : reject(4);
      case 'f':
      case 'n':
      case 'r':
      case 't':
      case 'A':
      case 'z': return copy(2);
      default: return letter.size == 1 && std::isalnum(rest_[1]) != 0 ? reject(2) : copy(1 + letter.size);
    }
  }

  void property(bool negated) {
    const std::size_t close = rest_.find('}');
    if (!rest_.substr(2).starts_with('{') || close == std::string_view::npos) reject(2);
    const bool caret = rest_[3] == '^';
    put_category(Span{caret ? 4U : 3U, close}.of(rest_), negated != caret, close + 1);
  }

  void put_category(std::string_view name, bool negated, std::size_t size) {
    const std::optional<CharacterSet> set = CharacterSet::category(name);
    if (!set) reject(size);
    put_set(*set, negated, size);
  }

  void put_set(const CharacterSet& set, bool negated, std::size_t size) {
    const CharacterSet members = negated ? set.complement() : set;
    if (in_class_) {
      sets_ = sets_.with(members);
    } else {
      result_ += to_pcre2(members);
    }
    rest_.remove_prefix(size);
  }

  void put_code(std::string_view hexadecimal, std::size_t size) {
    if (rest_.size() < size) reject(size);
    write(fmt::format(R"(\x{{{}}})", hexadecimal));
    rest_.remove_prefix(size);
  }

  void open_class() {
    in_class_ = true;
    copy(rest_.starts_with("[^") ? 2 : 1);
    if (rest_.starts_with(']')) copy(1);
  }

  // Nested classes and intersections are plain characters to PCRE2.
  void class_member() {
    if (rest_[0] == '[' || rest_.starts_with("&&")) reject(2);
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void open_group() {
    if (rest_.starts_with("(?i:")) {
      const std::string_view group = rest_.substr(0, rest_.find(')'));
      return folds_alike(group.substr(1)) ? copy(4) : reject(group.size() + 1);
    }
    for (const std::string_view opening : {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) reject(4);
    copy(1);
  }

  // To Oniguruma "{,n}" is an interval, and the last sign of "{n,m}+" and "{n}?" is a second quantifier.
  void interval() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close != std::string_view::npos && rest_[close] == '}') {
      const std::string_view after = rest_.substr(close + 1);
      const bool exact = rest_.find(',') > close;
      if (rest_[1] == ',') reject(close + 1);
      if (after.starts_with('+') || (exact && after.starts_with('?'))) reject(close + 2);
    }
    copy(1);
  }

  void write(std::string_view text) { result_.append(class_members(std::exchange(sets_, {}))).append(text); }

  void copy(std::size_t size) {
    write(rest_.substr(0, size));
    rest_.remove_prefix(size);
  }

  [[noreturn]] void reject(std::size_t size) const {
    const std::string_view construct = rest_.substr(0, size);
    refuse("\"{}\" is not supported in a pattern", construct.substr(0, valid_prefix_size(construct)));
  }

  std::string_view rest_;
  std::string result_;
  /// Neighbouring sets of a class, joined: apart, those of o200k's pattern near PCRE2's limit on a pattern's size.
  CharacterSet sets_;
  bool in_class_ = false;
};

}  // namespace

std::string to_pcre2(std::string_view oniguruma) { return Translator(oniguruma).run(); }

std::string to_pcre2(const CharacterSet& set) { return "[" + class_members(set) + "]"; }

}  // namespace unspool::text
