#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "request/grammar/automata/budget.h"

namespace unspool::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharacterRange {
  char32_t first = 0;
  char32_t last = kLastCharacter;

  bool operator==(const CharacterRange&) const = default;
};
using Characters = std::vector<CharacterRange>;

/// Sorted and merged, and without surrogates.
Characters tidy(Characters characters);
Characters all_but(const Characters& characters);
bool holds(const Characters& characters, char32_t code);
/// `utf8` is valid.
std::u32string characters_of(std::string_view utf8);

/// A set of strings, as a deterministic automaton in which every state can reach an end. Whatever makes one throws
/// Unenforceable where it would have too many states.
class Automaton {
 public:
  struct Edge {
    CharacterRange characters;
    int to = 0;
  };
  struct State {
    /// In the order of their characters.
    std::vector<Edge> edges;
    bool is_end = false;
  };

  /// Names a state while an automaton is made.
  using Key = std::vector<int>;
  using AddEdge = std::function<void(CharacterRange, const Key& to)>;
  /// `visit` adds a state's edges in the order of their characters, and returns whether it is an end.
  static Automaton explore(const Key& start, const std::function<bool(const Key&, const AddEdge&)>& visit,
                           Budget& budget);

  static Automaton anything();
  static Automaton of_length(int least, std::optional<int> most, Budget& budget);
  static Automaton one_of(std::span<const std::string> strings, Budget& budget);
  /// The strings that hold none of these.
  static Automaton without(std::span<const std::string> parts, Budget& budget);

  Automaton intersect(const Automaton& other, Budget& budget) const;
  Automaton complement(Budget& budget) const;
  /// Takes as many passes as the longest string that tells two states apart has characters.
  Automaton minimise(Budget& budget) const;

  bool empty() const { return states_.empty(); }
  bool matches(std::string_view utf8) const;
  /// The first is the start.
  const std::vector<State>& states() const { return states_; }

 private:
  void drop_dead_states();

  std::vector<State> states_;
};

/// Follows text in search of several strings at once. A state is the longest end of the text that starts one of them.
class PartFinder {
 public:
  explicit PartFinder(std::span<const std::string> parts);

  /// Which part the text of this state ends with, if any.
  std::optional<std::size_t> found(const Automaton::Key& state) const;
  void add_edges(const Automaton::Key& state, const Automaton::AddEdge& add) const;

 private:
  std::vector<std::u32string> parts_;
  /// Their characters, sorted.
  std::u32string alphabet_;
};

}  // namespace unspool::grammar
