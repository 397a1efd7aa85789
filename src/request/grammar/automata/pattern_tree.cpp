#include "request/grammar/automata/pattern_tree.h"

#include <algorithm>

namespace unspool::grammar {
namespace {

class PatternParser {
 public:
  explicit PatternParser(std::string_view pattern) : text_(characters_of(pattern)) {}

  PatternNode parse() {
    PatternNode root = alternatives(0);
    if (!at_end()) stop("a ) closes nothing");
    return root;
  }

 private:
  using enum PatternNode::Kind;
  static constexpr int kDeepest = 32;

  [[noreturn]] void stop(std::string_view why) const {
    throw Unenforceable(fmt::format("{}, at character {}", why, std::min(at_, text_.size())));
  }
  bool at_end() const { return at_ >= text_.size(); }
  bool sees(std::u32string_view start) const { return std::u32string_view(text_).substr(at_).starts_with(start); }
  bool sees_digit(std::size_t ahead = 0) const {
    return at_ + ahead < text_.size() && text_[at_ + ahead] >= '0' && text_[at_ + ahead] <= '9';
  }
  bool take(std::u32string_view start) {
    const bool seen = sees(start);
    if (seen) at_ += start.size();
    return seen;
  }
  char32_t next() {
    if (at_end()) stop("it ends too soon");
    return text_[at_++];
  }

  PatternNode alternatives(int depth) {
    if (depth > kDeepest) stop(fmt::format("groups may nest {} deep", kDeepest));
    PatternNode node{kEither};
    do {
      PatternNode sequence{kSequence};
      while (!at_end() && !sees(U"|") && !sees(U")")) sequence.children.push_back(repeated(atom(depth)));
      node.children.push_back(std::move(sequence));
    } while (take(U"|"));
    return node;
  }

  int count() {
    constexpr int kLargest = 100'000;
    int value = 0;
    while (sees_digit()) {
      value = 10 * value + static_cast<int>(next() - '0');
      if (value > kLargest) stop(fmt::format("a count may be {} at most", kLargest));
    }
    return value;
  }

  PatternNode repeated(PatternNode item) {
    PatternNode node{kRepeat};
    if (take(U"+")) {
      node.least = 1;
    } else if (take(U"?")) {
      node.most = 1;
    } else if (sees(U"{") && sees_digit(1)) {
      ++at_;
      node.least = count();
      if (!take(U",")) {
        node.most = node.least;
      } else if (sees_digit()) {
        node.most = count();
      }
      if (!take(U"}")) stop("a count lacks its }");
      if (node.most && *node.most < node.least) stop("the counts are out of order");
    } else if (!take(U"*")) {
      return item;
    }
    take(U"?");  // A lazy repeat matches the same strings.
    node.children.push_back(std::move(item));
    return node;
  }

  PatternNode atom(int depth) {
    if (sees(U"{,")) stop("write {0,n} for {,n}");
    const bool is_count = sees(U"{") && sees_digit(1);
    if (take(U"^") || take(U"\\A")) return {kStart};
    if (take(U"$") || take(U"\\Z") || take(U"\\z")) return {kEnd};
    const char32_t code = next();
    if (is_count || code == '*' || code == '+' || code == '?') stop("a repeat has nothing to repeat");
    switch (code) {
      case '(': return group(depth);
      case '[': return {kCharacter, character_class()};
      case '.': return {kCharacter, all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
      case '\\': return {kCharacter, tidy(escape())};
      default: return {kCharacter, {{code, code}}};
    }
  }

  PatternNode group(int depth) {
    PatternNode node{take(U"?=") ? kAhead : take(U"?!") ? kNotAhead : kSequence};
    if (sees(U"?<=") || sees(U"?<!")) stop("lookbehind is not supported");
    if (take(U"?<") || take(U"?P<")) {
      while (!take(U">")) next();
    } else if (!take(U"?:") && sees(U"?")) {
      stop("flags and groups of this kind are not supported");
    }
    node.children.push_back(alternatives(depth + 1));
    if (!take(U")")) stop("a ( is not closed");
    return node;
  }

  Characters character_class() {
    const bool is_negated = take(U"^");
    if (sees(U"]")) stop("a class is empty");
    const auto member = [&]() -> Characters {
      if (sees(U"[:")) stop("POSIX classes are not supported");
      if (take(U"\\b")) return {{'\b', '\b'}};
      const char32_t code = next();
      return code == '\\' ? escape() : Characters{{code, code}};
    };
    const auto is_one = [](const Characters& set) { return set.size() == 1 && set[0].first == set[0].last; };
    Characters all;
    while (!take(U"]")) {
      Characters first = member();
      if (is_one(first) && !sees(U"-]") && take(U"-")) {
        const Characters last = member();
        if (!is_one(last) || last[0].first < first[0].first) stop("a range is out of order");
        first[0].last = last[0].last;
      }
      all.insert(all.end(), first.begin(), first.end());
    }
    return is_negated ? all_but(all) : tidy(std::move(all));
  }

  char32_t hex(int digits, char32_t value = 0) {
    for (int i = 0; i < digits; ++i) {
      const std::size_t digit = std::u32string_view(U"0123456789abcdefABCDEF").find(next());
      if (digit == std::u32string_view::npos) stop("an escape lacks a hexadecimal digit");
      value = 16 * value + static_cast<char32_t>(digit < 16 ? digit : digit - 6);
      if (value > kLastCharacter) stop("an escape is beyond Unicode");
    }
    return value;
  }

  char32_t unicode_escape() {
    if (take(U"{")) {
      char32_t code = hex(1);
      while (!take(U"}")) code = hex(1, code);
      return code;
    }
    const char32_t code = hex(4);
    if (code < 0xD800 || code > 0xDBFF || !take(U"\\u")) return code;
    const char32_t low = hex(4);
    if (low < 0xDC00 || low > 0xDFFF) stop("half of a surrogate pair is missing");
    return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  }

  Characters escape() {
    const auto one = [](char32_t code) { return Characters{{code, code}}; };
    Characters digits{{'0', '9'}};
    Characters word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    Characters space{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                     {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    const char32_t code = next();
    switch (code) {
      case 'd': return digits;
      case 'D': return all_but(digits);
      case 'w': return word;
      case 'W': return all_but(word);
      case 's': return space;
      case 'S': return all_but(space);
      case 'f': return one('\f');
      case 'n': return one('\n');
      case 'r': return one('\r');
      case 't': return one('\t');
      case 'v': return one('\v');
      case 'x': return one(hex(2));
      case 'u': return one(unicode_escape());
      default: break;
    }
    if (code == '0' && !sees_digit()) return one(0);
    if (code != '_' && holds(word, code)) stop(fmt::format("\\{} is not supported", static_cast<char>(code)));
    return one(code);
  }

  std::u32string text_;
  std::size_t at_ = 0;
};

}  // namespace

PatternNode parse_pattern(std::string_view pattern) {
  if (constexpr std::size_t kMostBytes = 65536; pattern.size() > kMostBytes) {
    throw Unenforceable(fmt::format("a pattern may have {} bytes, not {}", kMostBytes, pattern.size()));
  }
  return PatternParser(pattern).parse();
}

}  // namespace unspool::grammar
