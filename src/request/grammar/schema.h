#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "request/grammar/automata/numbers.h"
#include "request/grammar/schema_writer.h"

namespace unspool::grammar {

/// A set of JSON's types, in which a number is an integer or a fraction.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction, kAnyType = 127;

/// A JSON schema whose keywords have been checked. A node is the root or any schema within it.
class Schema {
 public:
  using Node = const OrderedJson*;

  /// Throws InputError.
  Schema(std::string_view text, const SchemaOptions& options, Budget& budget);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  Node root() const { return &root_; }
  Budget& budget() const { return budget_; }

  /// The keyword's value, which is well formed, or null. For $ref it is the node that it names.
  Node find(Node node, std::string_view keyword) const;
  /// The value of minLength or its like.
  std::optional<std::int64_t> count(Node node, std::string_view keyword) const;
  /// Whether it is false, or `not` of anything.
  bool is_false(Node node) const;
  /// Whether it has a keyword that does more than name other nodes.
  bool asserts(Node node) const;
  Types types(Node node) const;
  /// The types that its other keywords are about.
  Types implied_types(Node node) const;
  std::vector<NumberBound> bounds(Node node) const;
  /// The strings that its pattern and its format allow.
  std::vector<const Automaton*> patterns(Node node) const;
  /// Those of its patternProperties, with their nodes.
  std::vector<std::pair<const Automaton*, Node>> name_patterns(Node node) const;
  /// What applies to a property that it neither declares nor has a pattern for, or null.
  Node other_properties(Node node) const;
  /// The nodes within it that apply to a property.
  std::vector<Node> property(Node node, const std::string& name) const;
  /// How many items have a node of their own.
  std::size_t prefix_items(Node node) const;
  /// What applies to an item, or null.
  Node item(Node node, std::size_t index) const;

  /// Validates a value, as a validator would.
  bool admits(Node node, const OrderedJson& value) const;

  /// Throws InputError, unless lenient.
  void cannot_enforce(Node node, std::string_view keyword, std::string_view why) const;
  [[noreturn]] void stop(std::string_view why) const;

 private:
  void check(Node node, std::vector<Node>& pending);
  /// Why a keyword cannot be used, or empty.
  std::string check_keyword(Node node, const std::string& keyword, const OrderedJson& value);
  std::string resolve(const OrderedJson& reference);
  /// How many nodes deep the same value is handed on.
  int depth_in_place(Node node, int depth);
  bool admits_number(Node node, const OrderedJson& value) const;
  bool admits_members(Node node, const OrderedJson& value) const;

  const SchemaOptions& options_;
  Budget& budget_;
  OrderedJson root_;
  std::map<Node, std::string> paths_;
  /// The keywords of each node that assert something.
  std::map<Node, std::map<std::string_view, Node>> keywords_;
  std::map<std::string, Node> targets_;
  std::map<std::string, Automaton> patterns_;
  std::map<std::string, Automaton> formats_;
  std::map<Node, int> depths_;
  bool has_references_ = false;
};

Types type_of(const OrderedJson& value);

/// Equality as JSON Schema has it, in which the order of keys does not count.
bool same_value(const OrderedJson& left, const OrderedJson& right);

}  // namespace unspool::grammar
