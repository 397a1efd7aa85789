#include "request/grammar/value_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "request/grammar/automata/pattern.h"

namespace unspool::grammar {
namespace {

/// A space, or a new line with its indent. A model that likes whitespace cannot go on with it.
Expression json_space(GrammarWriter& writer) {
  constexpr int kDeepestIndent = 32;
  // XGrammar then rules out once, and not at every step, the words that start with a space.
  const std::string lookahead = R"( (= [\-0-9"tfn{}\[\]]))";
  Expression indent = literal("");
  for (int i = 0; i < kDeepestIndent; ++i) indent = writer.rule(fmt::format(R"("" | [ \t] {}{})", indent, lookahead));
  return writer.rule(fmt::format(R"("" | " " | "\n" {}{})", indent, lookahead));
}

}  // namespace

ValueWriter::ValueWriter(const Schema& schema, const SchemaOptions& options, GrammarWriter& writer)
    : schema_(schema), options_(options), writer_(writer), space_(is_json() ? json_space(writer) : "") {}

ValueWriter::Written ValueWriter::value(const Conjunction& all) {
  constexpr int kDeepest = 200;
  budget().spend(32 + all.parts().size());
  const auto [entry, is_new] = known_.try_emplace(all.key());
  Known& known = entry->second;
  if (!is_new) {
    if (!known.is_done && !known.name) known.name = writer_.declare();
    return known.name;
  }
  if (++depth_ > kDeepest) schema_.stop(fmt::format("its values nest over {} deep", kDeepest));
  const Written written = unshared_value(all);
  --depth_;
  if (known.name) writer_.define(*known.name, written.value_or("never"));
  known = {.is_done = true, .name = written};
  return known.name;
}

ValueWriter::Written ValueWriter::one_of(const std::vector<Written>& ways) {
  std::vector<Expression> open;
  for (const Written& way : ways) {
    if (way) open.push_back(*way);
  }
  if (open.empty()) return std::nullopt;
  const bool is_name = open.size() == 1 && open.front().find_first_of(" \"[") == std::string::npos;
  return is_name ? open.front() : writer_.rule(fmt::format("{}", fmt::join(open, " | ")));
}

std::vector<Conjunction> ValueWriter::branches(const Conjunction& all) const {
  const Conjunction::Fork fork = all.forks().front();
  if (fork.is_exclusive && !options_.lenient && !all.has_exclusive_branches()) {
    schema_.cannot_enforce(fork.node, "oneOf", "a value might match two of its schemas; use anyOf if that is allowed");
  }
  return all.branches();
}

// Whoever writes properties without a type means an object, although any string would be valid too.
Types ValueWriter::wanted_types(const Conjunction& all) const {
  Types implied = 0;
  for (const Node part : all.parts()) {
    if (schema_.find(part, "type") != nullptr) return all.types();
    implied |= schema_.implied_types(part);
  }
  return implied == 0 ? all.types() : all.types() & implied;
}

ValueWriter::Written ValueWriter::unshared_value(const Conjunction& all) {
  std::vector<Written> ways;
  if (all.types() == 0) return std::nullopt;
  if (!all.forks().empty()) {
    for (const Conjunction& branch : branches(all)) ways.push_back(value(branch));
    return one_of(ways);
  }
  if (const auto values = all.listed_values()) {
    std::vector<std::string> texts;
    for (const Node each : *values) {
      if (is_json()) {
        texts.push_back(each->dump());
      } else {
        ways.emplace_back(listed(*each));
      }
    }
    return texts.empty() ? one_of(ways) : writer_.literals(std::move(texts));
  }
  const Types types = wanted_types(all);
  if ((types & kNull) != 0) ways.emplace_back(literal("null"));
  if ((types & kBoolean) != 0) ways.emplace_back(literal("true") + " | " + literal("false"));
  if ((types & kInteger) != 0) ways.push_back(numbers(all, (types & kFraction) == 0));
  if ((types & kString) != 0) ways.push_back(strings(all));
  if ((types & kArray) != 0) ways.push_back(arrays(all));
  if ((types & kObject) != 0) ways.push_back(objects(all));
  return one_of(ways);
}

// In the notation that is not JSON.
Expression ValueWriter::listed(const OrderedJson& value) {
  if (value.is_string()) return fmt::format("{0} {1} {0}", options_.quote, literal(value.get<std::string>()));
  if (value.is_primitive()) return literal(value.dump());
  std::vector<Expression> members;
  for (const auto& each : value.items()) {
    members.push_back((value.is_object() ? literal(each.key() + ':') + ' ' : "") + listed(each.value()));
  }
  const bool is_object = value.is_object();
  return fmt::format(R"("{}" {} "{}")", is_object ? '{' : '[', fmt::join(members, R"( "," )"), is_object ? '}' : ']');
}

ValueWriter::Written ValueWriter::numbers(const Conjunction& all, bool only_integers) {
  const std::vector<NumberBound> bounds = all.bounds();
  std::string key = only_integers ? "integer" : "number";
  for (const NumberBound& bound : bounds) {
    key += fmt::format(" {} {} {}", bound.is_upper, bound.is_exclusive, bound.value->dump());
  }
  std::vector<Node> stepped;
  for (const Node part : all.parts()) {
    const Node step = schema_.find(part, "multipleOf");
    if (step == nullptr) continue;
    stepped.push_back(part);
    key += " by " + step->dump();
  }
  const auto [known, is_new] = known_numbers_.try_emplace(key);
  if (!is_new) return known->second;

  // Two digits of exponent keep it finite.
  constexpr std::string_view kAnyNumber = R"(-?(0|[1-9]\d{0,18})(\.\d{1,17})?([eE][+-]?\d\d?)?)";
  Automaton allowed;
  try {
    allowed = key == "number" ? pattern_automaton(kAnyNumber, Match::kWhole, budget())
                              : numbers_within(bounds, only_integers, budget());
  } catch (const Unenforceable& why) {
    schema_.stop(fmt::format("a minimum or a maximum has too many digits: {}", why.what()));
  }
  for (const Node part : stepped) {
    try {
      allowed = allowed.intersect(multiples_of(*schema_.find(part, "multipleOf"), budget()), budget());
    } catch (const Unenforceable& why) {
      schema_.cannot_enforce(part, "multipleOf", why.what());
    }
  }
  if (!allowed.empty()) known->second = writer_.strings(allowed, "");
  return known->second;
}

Automaton ValueWriter::string_automaton(const Conjunction& all, Automaton allowed) const {
  for (const Node part : all.parts()) {
    try {
      for (const Automaton* pattern : schema_.patterns(part)) allowed = allowed.intersect(*pattern, budget());
    } catch (const Unenforceable& why) {
      schema_.cannot_enforce(part, schema_.find(part, "pattern") != nullptr ? "pattern" : "format", why.what());
    }
  }
  const Conjunction::Counts length = all.counts("minLength", "maxLength");
  if (allowed.empty() || (length.least == 0 && !length.most)) return allowed;
  const auto states = std::ssize(allowed.states());
  std::optional<int> most = length.most;
  // Each count of characters multiplies the states. A URL of 2,083 characters would take too many, so it is kept
  // shorter. Free text is not, since that would cut what the model has to say.
  const auto is_plain = [&](Node part) { return schema_.patterns(part).empty(); };
  const bool is_free_text = !options_.banned.empty() && std::ranges::all_of(all.parts(), is_plain);
  if (most && !options_.lenient && !is_free_text)
    most = std::min<std::int64_t>(*most, std::max({std::int64_t{128}, 4096 / states, states + length.least}));
  try {
    return allowed.intersect(Automaton::of_length(static_cast<int>(length.least), most, budget()), budget());
  } catch (const Unenforceable& why) {
    schema_.cannot_enforce(most ? length.most_in : length.least_in, most ? "maxLength" : "minLength", why.what());
    return allowed;
  }
}

ValueWriter::Written ValueWriter::strings(const Conjunction& all) {
  if (!is_json()) {
    const Written bare = bare_strings(all, options_.quote);
    return bare ? Written(options_.quote + ' ' + *bare) : std::nullopt;
  }
  const Conjunction::Counts length = all.counts("minLength", "maxLength");
  if (length.most && std::ranges::all_of(all.parts(), [&](Node part) { return schema_.patterns(part).empty(); })) {
    return length.least <= *length.most ? Written(writer_.json_string(length.least, *length.most)) : std::nullopt;
  }
  const Automaton allowed = string_automaton(all, Automaton::anything());
  return allowed.empty() ? std::nullopt : Written(writer_.json_strings(allowed));
}

ValueWriter::Written ValueWriter::bare_strings(const Conjunction& all, const Expression& end) {
  if ((all.types() & kString) == 0) return std::nullopt;
  if (!all.forks().empty()) {
    std::vector<Written> ways;
    for (const Conjunction& branch : branches(all)) ways.push_back(bare_strings(branch, end));
    return one_of(ways);
  }
  const Automaton writable = Automaton::without(options_.banned, budget());
  if (const auto values = all.listed_values()) {
    std::vector<std::string> texts;
    for (const Node each : *values) {
      if (each->is_string() && writable.matches(each->get<std::string>())) texts.push_back(each->get<std::string>());
    }
    return texts.empty() ? std::nullopt : Written(writer_.rule(writer_.literals(std::move(texts)) + ' ' + end));
  }
  if ((wanted_types(all) & kString) == 0) return std::nullopt;
  const Automaton allowed = string_automaton(all, writable);
  return allowed.empty() ? std::nullopt : Written(writer_.strings(allowed, end));
}

ValueWriter::Written ValueWriter::arrays(const Conjunction& all) {
  const Conjunction::Counts counts = all.counts("minItems", "maxItems");
  std::optional<std::int64_t> most = counts.most;
  std::size_t prefix = 1;
  for (const Node part : all.parts()) prefix = std::max(prefix, schema_.prefix_items(part));

  // The items that have a rule each, and then the one for all others.
  std::vector<Expression> items;
  while (items.size() <= prefix && (!most || std::ssize(items) < *most)) {
    const Written item = value(all.item(items.size()));
    if (item) {
      items.push_back(*item);
    } else {
      most = std::ssize(items);
    }
  }
  if (most && *most < counts.least) return std::nullopt;

  const Expression comma = literal(",") + ' ' + space_;
  const Expression close = space_ + ' ' + literal("]");
  Expression rest = close;
  if (items.size() > prefix) {
    const auto before = static_cast<std::int64_t>(prefix);
    rest = writer_.repeat(comma + ' ' + items.back(), std::max<std::int64_t>(0, counts.least - before),
                          most ? std::optional(*most - before) : std::nullopt) +
           ' ' + close;
    items.pop_back();
  }
  for (std::int64_t i = std::ssize(items); i-- > 0;) {
    rest = writer_.rule(
        fmt::format("{} {} {}{}", i == 0 ? space_ : comma, items[i], rest, i >= counts.least ? " | " + close : ""));
  }
  return literal("[") + ' ' + rest;
}

}  // namespace unspool::grammar
