#pragma once

#include <compare>
#include <tuple>

#include "request/grammar/schema.h"

namespace unspool::grammar {

/// Nodes that must all hold for one value. This is how allOf, and keywords beside $ref or anyOf, are merged.
class Conjunction {
 public:
  using Node = Schema::Node;

  /// An anyOf or a oneOf whose branch has yet to be chosen.
  struct Fork {
    Node node = nullptr;
    bool is_exclusive = false;

    auto operator<=>(const Fork&) const = default;
  };
  struct Counts {
    std::int64_t least = 0;
    std::optional<std::int64_t> most;
    /// The nodes that give them, for messages.
    Node least_in = nullptr;
    Node most_in = nullptr;
  };

  /// Allows any value of these types.
  explicit Conjunction(const Schema& schema, Types types = kAnyType) : schema_(&schema), types_(types) {}

  void add(Node node);
  void restrict_to(Types types) { types_ &= types; }

  const std::vector<Node>& parts() const { return parts_; }
  const std::vector<Fork>& forks() const { return forks_; }
  Types types() const { return types_; }
  /// One for each branch of the first fork.
  std::vector<Conjunction> branches() const;
  /// Whether no value can pass two branches of the first fork. False where that cannot be shown.
  bool has_exclusive_branches() const;

  /// All that its parts allow, where a const or an enum lists them.
  std::optional<std::vector<Node>> listed_values() const;
  Counts counts(const char* least, const char* most) const;
  std::vector<NumberBound> bounds() const;
  std::set<std::string> required() const;
  Conjunction property(const std::string& name) const;
  Conjunction item(std::size_t index) const;

  /// Equal for conjunctions that are the same.
  auto key() const { return std::tuple(parts_, forks_, types_); }

 private:
  /// Looks `depth` properties deep. False where that cannot be shown.
  bool is_impossible(int depth) const;
  bool has_no_number() const;

  const Schema* schema_;
  Types types_;
  std::vector<Node> parts_;
  std::vector<Fork> forks_;
};

}  // namespace unspool::grammar
