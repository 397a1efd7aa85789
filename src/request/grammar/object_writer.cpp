// The part of ValueWriter that writes objects.

#include <algorithm>

#include "request/grammar/automata/pattern.h"
#include "request/grammar/value_writer.h"

namespace unspool::grammar {

std::vector<ValueWriter::Property> ValueWriter::properties(const Conjunction& all) const {
  const std::set<std::string> required = all.required();
  std::set<std::string> seen;
  std::vector<Property> list;
  const auto add = [&](const std::string& name) {
    budget().spend(8 + name.size() / 8);
    if (seen.insert(name).second) list.push_back({name, required.contains(name)});
  };
  for (const Node part : all.parts()) {
    const Node declared = schema_.find(part, "properties");
    if (declared == nullptr) continue;
    for (const auto& each : declared->items()) add(each.key());
  }
  std::ranges::for_each(required, add);
  return list;
}

Expression ValueWriter::member(const Expression& key, const Expression& value) {
  if (!is_json()) return writer_.rule(fmt::format(R"({} ":" {})", key, value));
  return writer_.rule(fmt::format(R"({0} ": " {1} | {0} ":" {1})", key, value));
}

ValueWriter::Written ValueWriter::objects(const Conjunction& all) {
  const std::vector<Property> declared = properties(all);
  std::vector<Member> members;
  for (const auto& [name, is_required] : declared) {
    if (const Written written = value(all.property(name))) {
      members.push_back({member(literal(is_json() ? OrderedJson(name).dump() : name), *written), is_required});
    } else if (is_required) {
      return std::nullopt;
    }
  }
  const Written other = other_members(all, declared);
  Conjunction::Counts counts = all.counts("minProperties", "maxProperties");
  if (other && counts.least > std::ssize(members) + 1) {
    schema_.cannot_enforce(counts.least_in, "minProperties", "a grammar cannot keep a name from coming twice");
    counts.least = 0;
  }
  return join_members(members, other, counts);
}

ValueWriter::Written ValueWriter::other_members(const Conjunction& all, const std::vector<Property>& declared) {
  Conjunction names(schema_, kString);
  bool declares = false;
  bool invites = false;
  std::vector<const Automaton*> patterns;
  for (const Node part : all.parts()) {
    const Node own = schema_.find(part, "properties");
    const Node other = schema_.other_properties(part);
    declares = declares || (own != nullptr && !own->empty());
    invites = invites || (other != nullptr && !schema_.is_false(other));
    if (const Node rule = schema_.find(part, "propertyNames")) names.add(rule);
    for (const auto& [pattern, node] : schema_.name_patterns(part)) patterns.push_back(pattern);
  }
  const bool needs_more = all.counts("minProperties", "maxProperties").least > std::ssize(declared);
  const bool takes_any = invites || needs_more || (!declares && patterns.empty());

  // A name matches one of the patterns and no other, or none.
  std::vector<Written> ways;
  for (std::size_t chosen = 0; chosen < patterns.size() + (takes_any ? 1 : 0); ++chosen) {
    const Automaton* const matched = chosen < patterns.size() ? patterns[chosen] : nullptr;
    Conjunction inner(schema_);
    for (const Node part : all.parts()) {
      Node node = schema_.other_properties(part);
      for (const auto& [pattern, own] : schema_.name_patterns(part)) node = pattern == matched ? own : node;
      if (node != nullptr) inner.add(node);
    }
    const Written written = value(inner);
    if (!written) continue;
    try {
      std::vector<std::string> taken;
      taken.reserve(declared.size());
      for (const Property& each : declared) taken.push_back(each.name);
      Automaton allowed = Automaton::one_of(taken, budget()).complement(budget());
      for (const Automaton* pattern : patterns) {
        allowed = allowed.intersect(pattern == matched ? *pattern : pattern->complement(budget()), budget());
      }
      if (!is_json()) allowed = allowed.intersect(pattern_automaton(R"(\w+)", Match::kWhole, budget()), budget());
      if (const Written key = other_keys(names, allowed)) ways.emplace_back(member(*key, *written));
    } catch (const Unenforceable& why) {
      schema_.cannot_enforce(all.parts().front(), matched != nullptr ? "patternProperties" : "additionalProperties",
                             why.what());
    }
  }
  return one_of(ways);
}

ValueWriter::Written ValueWriter::other_keys(const Conjunction& names, const Automaton& allowed) {
  if (names.types() == 0) return std::nullopt;
  if (!names.forks().empty()) {
    std::vector<Written> ways;
    for (const Conjunction& branch : branches(names)) ways.push_back(other_keys(branch, allowed));
    return one_of(ways);
  }
  Automaton keys;
  if (const auto values = names.listed_values()) {
    std::vector<std::string> texts;
    for (const Node each : *values) texts.push_back(each->get<std::string>());
    keys = allowed.intersect(Automaton::one_of(texts, budget()), budget());
  } else {
    keys = string_automaton(names, allowed);
  }
  if (keys.empty()) return std::nullopt;
  return is_json() ? writer_.json_strings(keys) : writer_.strings(keys, "");
}

// Works from the last member to the first. Each place has a rule for each count of members before it that the bounds
// can tell apart: without bounds, for none and for some.
ValueWriter::Written ValueWriter::join_members(const std::vector<Member>& members, const Written& other,
                                               const Conjunction::Counts& counts) {
  const bool is_capped = counts.most && (other || *counts.most < std::ssize(members));
  const std::int64_t most = counts.most.value_or(0);
  const std::int64_t top = std::min(std::ssize(members), is_capped ? most : std::max<std::int64_t>(counts.least, 1));
  if (counts.most && most < counts.least) return std::nullopt;
  const Expression comma = literal(",") + ' ' + space_;
  const Expression close = space_ + ' ' + literal("}");

  // For each count: from a member's key to the end, and whether the object may close instead.
  std::vector<Written> next(top + 1);
  std::vector<bool> closes(top + 1);
  for (std::int64_t count = 0; count <= top; ++count) {
    closes[count] = count >= counts.least;
    // Names may repeat, so all the others together count as one towards the least.
    if (!other || count + 1 < counts.least || (is_capped && count == most)) continue;
    const auto more = is_capped ? std::optional(most - count - 1) : std::nullopt;
    next[count] = writer_.rule(fmt::format("{} {} {}", *other, writer_.repeat(comma + ' ' + *other, 0, more), close));
  }
  const auto from = [&](std::int64_t count, const Expression& separator) {
    const Written& on = next[count];
    return one_of({on ? Written(separator + ' ' + *on) : std::nullopt, closes[count] ? Written(close) : std::nullopt});
  };
  for (std::int64_t place = std::ssize(members); place-- > 0;) {
    const Member& each = members[place];
    // Upwards, since a count reads the next one's rule for the place after this.
    for (std::int64_t count = 0; count <= std::min(top, place); ++count) {
      budget().spend(8);
      const Written after = is_capped && count == most ? std::nullopt : from(std::min(count + 1, top), comma);
      next[count] = one_of(
          {after ? Written(each.text + ' ' + *after) : std::nullopt, each.is_required ? std::nullopt : next[count]});
      if (each.is_required) closes[count] = false;
    }
  }
  const Written inside = from(0, space_);
  return inside ? Written(literal("{") + ' ' + *inside) : std::nullopt;
}

}  // namespace unspool::grammar
