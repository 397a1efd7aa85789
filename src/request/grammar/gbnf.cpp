// XGrammar reads nearly the same notation, but its macros can name special tokens, its \x takes any number of digits,
// and it has no dot. So the grammar is read here and written again.

#include "request/grammar/gbnf.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/utf8.h"

namespace unspool::grammar {
namespace {

class GbnfReader {
 public:
  GbnfReader(std::string_view gbnf, GrammarWriter& writer) : text_(gbnf), writer_(writer) {}

  Expression read() {
    take("\xEF\xBB\xBF");
    for (skip_space(); at_ < text_.size();) {
      const std::string name = read_name();
      if (name.empty() || !take_word("::=")) stop("a rule must start with its name and ::=");
      const Expression rule = name_of(name);
      if (bodies_.contains(rule)) stop(fmt::format("the rule {} is defined twice", name));
      define(rule, read_alternatives(0));
    }
    Expression root = name_of("root");
    for (const auto& [name, rule] : names_) {
      if (!bodies_.contains(rule)) refuse_param("grammar", "grammar: the rule {} is not defined", name);
    }
    for (const Loop& loop : loops_) define_loop(loop);
    return root;
  }

 private:
  /// `item`, any number of times or at least once.
  struct Loop {
    Expression item;
    Expression star;
    Expression plus;
  };

  [[noreturn]] void stop(std::string_view why) const {
    refuse_param("grammar", "grammar, line {}: {}", 1 + std::ranges::count(text_.substr(0, at_), '\n'), why);
  }
  bool sees_one_of(std::string_view bytes) const {
    return at_ < text_.size() && bytes.find(text_[at_]) != std::string_view::npos;
  }
  bool take(std::string_view start) {
    const bool seen = text_.substr(at_).starts_with(start);
    if (seen) at_ += start.size();
    return seen;
  }
  bool take_word(std::string_view word) {
    const bool seen = take(word);
    if (seen) skip_space();
    return seen;
  }
  void skip_space() {
    while (sees_one_of(" \t\r\n#"))
      at_ = text_[at_] == '#' ? std::min(text_.find_first_of("\r\n", at_), text_.size()) : at_ + 1;
  }

  std::string read_name() {
    const std::size_t first = at_;
    while (sees_one_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_")) ++at_;
    std::string name(text_.substr(first, at_ - first));
    skip_space();
    return name;
  }

  Expression name_of(const std::string& name) {
    const auto [entry, is_new] = names_.try_emplace(name);
    if (is_new) entry->second = writer_.declare();
    return entry->second;
  }

  void define(const Expression& rule, std::vector<Expression> alternatives) {
    writer_.define(rule, fmt::format("{}", fmt::join(alternatives, " | ")));
    bodies_.emplace(rule, std::move(alternatives));
  }

  // With the item's alternatives in the loop's own rule, XGrammar can keep its mask. Otherwise every token of several
  // characters leaves the item's rule, and is tried again at each step.
  void define_loop(const Loop& loop) {
    constexpr std::size_t kMostCopied = 16;
    const auto body = bodies_.find(loop.item);
    const bool copies = body != bodies_.end() && body->second.size() <= kMostCopied;
    std::vector<Expression> rounds = copies ? body->second : std::vector{loop.item};
    for (Expression& round : rounds) round += ' ' + loop.star;
    writer_.define(loop.star, fmt::format("{} | {}", literal(""), fmt::join(rounds, " | ")));
    if (!loop.plus.empty()) writer_.define(loop.plus, fmt::format("{}", fmt::join(rounds, " | ")));
  }

  bool sees_next_rule() {
    const std::size_t start = at_;
    const bool is_rule = !read_name().empty() && take("::=");
    at_ = start;
    return is_rule;
  }

  std::vector<Expression> read_alternatives(int depth) {
    if (constexpr int kDeepest = 32; depth > kDeepest) stop(fmt::format("groups may nest {} deep", kDeepest));
    std::vector<Expression> alternatives;
    do {
      std::vector<Expression> items;
      while (at_ < text_.size() && !sees_one_of("|)") && !sees_next_rule()) {
        items.push_back(read_repeats(read_item(depth)));
      }
      alternatives.push_back(items.empty() ? literal("") : fmt::format("{}", fmt::join(items, " ")));
    } while (take_word("|"));
    return alternatives;
  }

  int read_count() {
    constexpr int kLargest = 10'000;
    if (!sees_one_of("0123456789")) stop("a count is missing");
    int count = 0;
    while (sees_one_of("0123456789")) {
      count = 10 * count + (text_[at_++] - '0');
      if (count > kLargest) stop(fmt::format("a count may be {} at most", kLargest));
    }
    skip_space();
    return count;
  }

  Expression read_repeats(Expression item) {
    while (sees_one_of("*+?{")) {
      const char sign = text_[at_++];
      skip_space();
      if (sign == '?') {
        item = writer_.rule(literal("") + " | " + item);
      } else if (sign == '{') {
        const int least = read_count();
        std::optional<std::int64_t> most = least;
        if (take_word(",")) most = sees_one_of("}") ? std::nullopt : std::optional<std::int64_t>(read_count());
        if (!take_word("}") || most.value_or(least) < least) stop("a count must be {m}, {m,} or {m,n} with m up to n");
        item = writer_.repeat(item, least, most);
      } else {
        loops_.push_back({item, writer_.declare(), sign == '+' ? writer_.declare() : ""});
        item = sign == '+' ? loops_.back().plus : loops_.back().star;
      }
    }
    return item;
  }

  Expression read_item(int depth) {
    if (take_word(".")) return character(all_but({}));
    if (take("\"")) {
      std::string bytes;
      while (!take_word("\"")) text::append_character(bytes, read_character());
      return literal(bytes);
    }
    if (take("[")) return read_class();
    if (take_word("(")) {
      Expression group = writer_.declare();
      define(group, read_alternatives(depth + 1));
      if (!take_word(")")) stop("a ( is not closed");
      return group;
    }
    if (sees_one_of("<!")) stop("a grammar cannot name tokens");
    const std::string name = read_name();
    if (name.empty()) stop("a string, a class, a name or a group must come here");
    return name_of(name);
  }

  Expression read_class() {
    const bool is_negated = take("^");
    Characters all;
    while (!take_word("]")) {
      const char32_t first = read_character();
      const char32_t last = !text_.substr(at_).starts_with("-]") && take("-") ? read_character() : first;
      if (last < first) stop("a range is out of order");
      all.push_back({first, last});
    }
    all = is_negated ? all_but(all) : tidy(std::move(all));
    if (all.empty()) stop("a class is empty");
    return character(all);
  }

  char32_t read_character() {
    const bool is_escaped = take("\\");
    if (at_ == text_.size()) stop("a string or a class is not closed");
    const text::Character next = text::first_character(text_.substr(at_));
    at_ += next.size;
    if (!is_escaped) return next.code;
    switch (next.code) {
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'x': return read_hex(2);
      case 'u': return read_hex(4);
      case 'U': return read_hex(8);
      default: break;
    }
    if (holds({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}, next.code)) {
      stop(fmt::format("\\{} is not an escape", static_cast<char>(next.code)));
    }
    return next.code;
  }

  char32_t read_hex(std::size_t digits) {
    const std::string_view hex = text_.substr(at_, digits);
    if (hex.size() < digits || hex.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
      stop("an escape lacks a hexadecimal digit");
    }
    at_ += digits;
    const auto code = static_cast<char32_t>(std::stoul(std::string(hex), nullptr, 16));
    if (!holds(all_but({}), code)) stop("an escape is not a character");
    return code;
  }

  std::string_view text_;
  GrammarWriter& writer_;
  std::size_t at_ = 0;
  std::map<std::string, Expression> names_;
  std::map<Expression, std::vector<Expression>> bodies_;
  std::vector<Loop> loops_;
};

}  // namespace

Expression write_gbnf(std::string_view gbnf, GrammarWriter& writer) { return GbnfReader(gbnf, writer).read(); }

}  // namespace unspool::grammar
