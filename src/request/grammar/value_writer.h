#pragma once

#include "request/grammar/conjunction.h"

namespace unspool::grammar {

/// Writes the rules for a schema's values. Every value that they allow is valid, but not every valid one is allowed:
/// properties come in their declared order, and others only where the schema asks for them.
class ValueWriter {
 public:
  /// Empty where nothing is allowed.
  using Written = std::optional<Expression>;

  struct Property {
    std::string name;
    bool is_required = false;
  };

  ValueWriter(const Schema& schema, const SchemaOptions& options, GrammarWriter& writer);

  Written value(const Conjunction& all);
  /// Its strings, neither quoted nor escaped, and then `end`.
  Written bare_strings(const Conjunction& all, const Expression& end);
  /// Those that are declared, and then those that are only required.
  std::vector<Property> properties(const Conjunction& all) const;

 private:
  using Node = Schema::Node;

  struct Known {
    bool is_done = false;
    /// While it is being written, set once a value within it has named it.
    Written name;
  };

  /// A property's key and value.
  struct Member {
    Expression text;
    bool is_required = false;
  };

  bool is_json() const { return options_.quote.empty(); }
  Budget& budget() const { return writer_.budget(); }
  Written one_of(const std::vector<Written>& ways);
  std::vector<Conjunction> branches(const Conjunction& all) const;
  Types wanted_types(const Conjunction& all) const;
  Written unshared_value(const Conjunction& all);
  Expression listed(const OrderedJson& value);
  Written numbers(const Conjunction& all, bool only_integers);
  Written strings(const Conjunction& all);
  Automaton string_automaton(const Conjunction& all, Automaton allowed) const;
  Written arrays(const Conjunction& all);

  // In object_writer.cpp.
  Written objects(const Conjunction& all);
  Expression member(const Expression& key, const Expression& value);
  Written other_members(const Conjunction& all, const std::vector<Property>& declared);
  Written other_keys(const Conjunction& names, const Automaton& allowed);
  Written join_members(const std::vector<Member>& members, const Written& other, const Conjunction::Counts& counts);

  const Schema& schema_;
  const SchemaOptions& options_;
  GrammarWriter& writer_;
  /// What may stand inside brackets and after commas.
  Expression space_;
  std::map<decltype(std::declval<Conjunction>().key()), Known> known_;
  std::map<std::string, Written> known_numbers_;
  int depth_ = 0;
};

}  // namespace unspool::grammar
