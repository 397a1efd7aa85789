#include "request/grammar/grammar_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/utf8.h"

namespace unspool::grammar {
namespace {

constexpr std::size_t kMostGrammarBytes = std::size_t{4} << 20;
constexpr std::int64_t kMostRules = 30'000;
/// XGrammar writes out so many copies of what is repeated, and counts the rest.
constexpr std::int64_t kUnrolledRepeats = 128;
/// XGrammar's counts are 32 bits wide, and no output is this long.
constexpr std::int64_t kMostRepeats = 1'000'000'000;

constexpr std::string_view kPlainCharacter = R"([^"\\\u0000-\u001F\uD800-\uDFFF])";
/// What follows a JSON string. XGrammar then rules out most tokens that close one once, and not at every step.
constexpr std::string_view kAfterString = R"( (= [,:}\] \n]))";
constexpr std::string_view kSharedRules = R"(never ::= [^\u0000-\U0010FFFF]
hex ::= [0-9a-fA-F]
code ::= [0-9a-cA-Ce-fE-F] hex hex hex | [dD] [0-7] hex hex | [dD] [89abAB] hex hex "\\u" [dD] [c-fC-F] hex hex
)";

std::string escaped(char32_t code) {
  const bool is_plain =
      code >= ' ' && code <= '~' && std::string_view(R"("\[]^-)").find(code) == std::string_view::npos;
  if (is_plain) return {static_cast<char>(code)};
  const auto number = static_cast<std::uint32_t>(code);
  return code <= 0xFFFF ? fmt::format("\\u{:04X}", number) : fmt::format("\\U{:08X}", number);
}

std::string raw_step(const Characters& characters, const Expression& next) {
  return character(characters) + ' ' + next;
}

std::string any_escape(const Expression& next) { return fmt::format(R"("\\" ["\\/bfnrt] {0} | "\\u" code {0})", next); }

std::string json_step(const Characters& characters, const Expression& next) {
  if (characters == all_but({})) return fmt::format("{} {} | {}", kPlainCharacter, next, any_escape(next));
  const Characters special{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
  Characters not_plain = all_but(characters);
  not_plain.insert(not_plain.end(), special.begin(), special.end());
  std::vector<std::string> steps;
  if (const Characters plain = all_but(not_plain); !plain.empty()) steps.push_back(raw_step(plain, next));

  constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  constexpr std::u32string_view kLetters = U"\"\\bfnrt";
  Characters letters;
  for (std::size_t i = 0; i < kShort.size(); ++i) {
    if (holds(characters, kShort[i])) letters.push_back({kLetters[i], kLetters[i]});
  }
  if (!letters.empty()) steps.push_back(R"("\\" )" + raw_step(letters, next));
  for (const char32_t row : {0, 1}) {
    Characters digits;
    for (char32_t column = 0; column < 16; ++column) {
      const char32_t digit = U"0123456789abcdef"[column];
      if (holds(characters, 16 * row + column)) digits.push_back({digit, digit});
    }
    if (digits.empty()) continue;
    steps.push_back(fmt::format(R"("\\u00{}" {})", static_cast<int>(row), raw_step(tidy(digits), next)));
  }
  return fmt::format("{}", fmt::join(steps, " | "));
}

std::string plain_run(std::int64_t least, std::int64_t most) {
  return most == 0 ? "" : fmt::format("{}{{{},{}}} ", kPlainCharacter, least, most);
}

}  // namespace

Expression literal(std::string_view text) {
  Expression quoted = "\"";
  for (const char32_t code : characters_of(text)) quoted += code == '"' ? "\\\"" : escaped(code);
  return quoted + '"';
}

Expression token(TokenId id) { return fmt::format("Token({})", id); }

Expression character(const Characters& characters) {
  Expression set = "[";
  for (const auto& [first, last] : characters)
    set += first == last ? escaped(first) : escaped(first) + '-' + escaped(last);
  return set + ']';
}

Expression either(std::span<const Expression> alternatives) {
  return fmt::format("({})", fmt::join(alternatives, " | "));
}

Expression GrammarWriter::rule(const Expression& body) {
  budget_.spend(1 + body.size() / 8);
  if (const auto known = names_.find(body); known != names_.end()) return known->second;
  Expression name = declare();
  define(name, body);
  names_.emplace(body, name);
  return name;
}

Expression GrammarWriter::declare() {
  add_rules(1);
  return fmt::format("r{}", declared_++);
}

void GrammarWriter::define(const Expression& name, const Expression& body) {
  // XGrammar copies a rule that names no other into all that start with it, which could square a grammar's size.
  constexpr std::size_t kMostCopiedBytes = 64;
  rules_ += fmt::format("{} ::= {}{}\n", name, body.size() > kMostCopiedBytes ? "never | " : "",
                        body.empty() ? literal("") : body);
  if (rules_.size() > kMostGrammarBytes) {
    refuse_param(field(), "{} is too large: its grammar has over {} bytes", field(), kMostGrammarBytes);
  }
}

void GrammarWriter::add_rules(std::int64_t count) {
  rule_count_ += count;
  if (rule_count_ > kMostRules) {
    refuse_param(field(), "{} is too large: its grammar has over {} rules", field(), kMostRules);
  }
}

Expression GrammarWriter::repeat(const Expression& item, std::int64_t least, std::optional<std::int64_t> most) {
  if (most == 0) return literal("");
  add_rules(std::min(most.value_or(least), 2 * kUnrolledRepeats));
  return fmt::format("{}{{{},{}}}", rule(item), std::min(least, kMostRepeats),
                     most ? std::to_string(std::min(*most, kMostRepeats)) : "");
}

Expression GrammarWriter::text_without(std::span<const std::string> ends) {
  return strings(Automaton::without(ends, budget_), "");
}

Expression GrammarWriter::text_until(std::span<const Exit> exits, std::span<const std::string> banned) {
  std::vector<std::string> parts;
  std::string open;
  for (const Exit& each : exits) {
    parts.push_back(each.marker);
    if (each.marker.empty()) open += " | " + (each.then.empty() ? literal("") : rule(each.then));
  }
  parts.insert(parts.end(), banned.begin(), banned.end());
  const PartFinder finder(parts);

  std::map<Automaton::Key, Expression> names{{{}, declare()}};
  std::vector<Automaton::Key> pending{{}};
  while (!pending.empty()) {
    const Automaton::Key state = std::move(pending.back());
    pending.pop_back();
    std::map<Expression, Characters> steps;
    finder.add_edges(state, [&](CharacterRange range, const Automaton::Key& to) {
      budget_.spend(8 + to.size());
      if (const std::optional<std::size_t> part = finder.found(to)) {
        if (*part < exits.size()) steps[rule(exits[*part].then)].push_back(range);
        return;
      }
      if (!names.contains(to)) {
        names.emplace(to, declare());
        pending.push_back(to);
      }
      steps[names.at(to)].push_back(range);
    });
    std::vector<std::string> body;
    body.reserve(steps.size());
    for (const auto& [next, characters] : steps) body.push_back(raw_step(tidy(characters), next));
    define(names.at(state), fmt::format("{}{}", fmt::join(body, " | "), open));
  }
  return names.at({});
}

Expression GrammarWriter::literals(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
  return branch(texts, 0, 0);
}

// A tree, so that few texts are followed at once.
Expression GrammarWriter::branch(std::span<const std::string> texts, std::size_t shared, int depth) {
  constexpr std::size_t kMostFlat = 8;
  constexpr int kDeepest = 64;
  const auto rest = [&](const std::string& each) { return std::string_view(each).substr(shared); };
  const bool splits = texts.size() > kMostFlat && depth < kDeepest;
  std::vector<Expression> ways;
  while (!texts.empty()) {
    const std::string_view first = rest(texts.front());
    std::size_t count = 1;
    if (splits && !first.empty()) {
      const std::string_view start = first.substr(0, text::first_character(first).size);
      while (count < texts.size() && rest(texts[count]).starts_with(start)) ++count;
    }
    std::size_t common = std::ranges::mismatch(first, rest(texts[count - 1])).in1 - first.begin();
    while (common < first.size() && text::is_continuation_byte(first[common])) --common;
    ways.push_back(literal(first.substr(0, common)));
    if (count > 1) ways.back() += ' ' + branch(texts.first(count), shared + common, depth + 1);
    texts = texts.subspan(count);
  }
  return rule(fmt::format("{}", fmt::join(ways, " | ")));
}

// Each state is a rule that ends in the next, and holds `end` too. XGrammar can then judge nearly every token from the
// state alone, and keeps that mask.
Expression GrammarWriter::write_states(const Automaton& automaton, const Expression& end, const Expression& lookahead,
                                       std::string (*write)(const Characters&, const Expression& next)) {
  std::string key = fmt::format("\n{}\n{}\n", end, lookahead);
  for (const Automaton::State& state : automaton.states()) {
    key += state.is_end ? '.' : ';';
    for (const auto& [range, to] : state.edges) {
      key += fmt::format("{:x}-{:x}>{} ", std::uint32_t{range.first}, std::uint32_t{range.last}, to);
    }
  }
  budget_.spend(key.size());
  if (const auto known = names_.find(key); known != names_.end()) return known->second;

  std::vector<Expression> names(automaton.states().size());
  for (Expression& name : names) name = declare();
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Automaton::State& state = automaton.states()[i];
    std::map<int, Characters> steps;
    for (const auto& [range, to] : state.edges) steps[to].push_back(range);
    std::vector<std::string> body;
    if (state.is_end) body.push_back(end.empty() ? literal("") : end);
    for (const auto& [to, characters] : steps) body.push_back(write(characters, names[to]));
    define(names[i], fmt::format("{}{}", fmt::join(body, " | "), lookahead));
  }
  return names_.emplace(std::move(key), names.at(0)).first->second;
}

Expression GrammarWriter::strings(const Automaton& automaton, const Expression& end) {
  return write_states(automaton, end, "", raw_step);
}

Expression GrammarWriter::json_strings(const Automaton& automaton) {
  const Expression quote = literal("\"");
  return quote + ' ' + write_states(automaton, quote, Expression(kAfterString), json_step);
}

// A rule for each count would need a mask for each, over the whole vocabulary. XGrammar can count with one mask, but
// only plain characters. So that serves up to the first escape, whose place is then rounded up to one of a few.
Expression GrammarWriter::json_string(std::int64_t least, std::int64_t most) {
  constexpr std::int64_t kPlaces = 16;
  most = std::min(most, kMostRepeats);
  const std::string key = fmt::format("\nstring {} {}", least, most);
  if (const auto known = names_.find(key); known != names_.end()) return known->second;

  std::vector<Expression> ways{rule(plain_run(least, most) + literal("\""))};
  const std::int64_t width = ceil_div(std::max<std::int64_t>(most, 1), kPlaces);
  for (std::int64_t first = std::max<std::int64_t>(0, least - kPlaces); first < most;) {
    const std::int64_t end = std::min(most, first + (first + 1 < least ? 1 : width));
    const Expression rest = rest_of_string(std::max<std::int64_t>(0, least - first - 1), most - end);
    ways.push_back(rule(fmt::format(R"({0}"\\" {1})", plain_run(first, end - 1),
                                    rule(fmt::format(R"(["\\/bfnrt] {0} | "u" code {0})", rest)))));
    first = end;
  }
  return names_.emplace(key, literal("\"") + ' ' + rule(fmt::format("{}", fmt::join(ways, " | ")))).first->second;
}

Expression GrammarWriter::rest_of_string(std::int64_t least, std::int64_t most) {
  constexpr std::int64_t kLongestChain = 1024;
  const Characters all = all_but({});
  const std::int64_t spare = most - least;
  while (std::ssize(short_rests_) <= std::min(spare, kLongestChain)) {
    const std::string more = short_rests_.empty() ? "" : " | " + json_step(all, short_rests_.back());
    short_rests_.push_back(rule(fmt::format("{}{}{}", literal("\""), more, kAfterString)));
  }
  Expression rest =
      spare <= kLongestChain ? short_rests_[spare] : rule(repeat(json_step(all, ""), 0, spare) + ' ' + literal("\""));
  for (std::int64_t i = 0; i < least; ++i) rest = rule(json_step(all, rest) + Expression(kAfterString));
  return rest;
}

std::string GrammarWriter::finish(const Expression& root) const {
  return fmt::format("root ::= {}\n{}{}", root.empty() ? literal("") : root, kSharedRules, rules_);
}

}  // namespace unspool::grammar
