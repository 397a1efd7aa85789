#pragma once

// Every constraint becomes one grammar in XGrammar's EBNF. Its own converters are not used: they pass over keywords,
// and some of their strings are not JSON.
//
//   grammar_writer.h   names rules, and writes literals and automata
//   answer.h           the four constraint fields of a request
//   automata/          sets of strings that can be intersected: patterns, formats, lengths and bounds
//   schema.h           reads and checks a JSON schema
//   conjunction.h      merges the schemas that apply to one value
//   schema_writer.h    a schema's rules, which value_writer.h writes
//   gbnf.h             a user's own grammar

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "request/grammar/automata/automaton.h"
#include "unspool/token.h"

namespace unspool::grammar {

/// EBNF, such as `"a" r1 | r2*`. Expressions are joined with spaces, bars, brackets, `?`, `*`, `+` and `{m,n}`.
using Expression = std::string;

/// Exactly this UTF-8 text, in any tokens but special ones.
Expression literal(std::string_view text);
/// Exactly this token, which may be special. Never name an end token: it follows the root by itself.
Expression token(TokenId id);
/// One of these characters. There must be at least one.
Expression character(const Characters& characters);
/// One of these, in brackets. There must be at least one.
Expression either(std::span<const Expression> alternatives);

/// Collects rules. Throws InputError, naming `field`, once the grammar is too large.
class GrammarWriter {
 public:
  explicit GrammarWriter(std::string field) : budget_(std::move(field)) {}

  const std::string& field() const { return budget_.field(); }
  Budget& budget() { return budget_; }

  /// Gives the name of a rule with this body. Equal bodies share one.
  Expression rule(const Expression& body);
  /// For recursion: a name first, and its body later.
  Expression declare();
  void define(const Expression& name, const Expression& body);

  /// Any text without special tokens, up to the first of `ends` that it spells, which is not part of it. What follows
  /// in the grammar should start with one of them. Masks are far quicker with text_until().
  Expression text_without(std::span<const std::string> ends);
  /// Any text without special tokens, and then one of `exits`. The text cannot hold an exit's `marker`, or any of
  /// `banned`.
  struct Exit {
    /// Text that ends the free text as soon as it is spelled. If empty, the exit is open at every point: use that for
    /// one that starts with token(), and with an empty `then` for the end of the free text.
    std::string marker;
    Expression then;
  };
  Expression text_until(std::span<const Exit> exits, std::span<const std::string> banned = {});

  /// One of these texts, of which there may be thousands. There must be at least one.
  Expression literals(std::vector<std::string> texts);
  /// One of an automaton's strings and then `end`, which may be empty. There must be such a string.
  Expression strings(const Automaton& automaton, const Expression& end);
  /// The same, escaped and in quotes.
  Expression json_strings(const Automaton& automaton);
  /// A JSON string of so many characters.
  Expression json_string(std::int64_t least, std::int64_t most);

  /// `item`, from `least` to `most` times, or without limit.
  Expression repeat(const Expression& item, std::int64_t least, std::optional<std::int64_t> most);

  /// The whole grammar.
  std::string finish(const Expression& root) const;

 private:
  /// Gives the rule of the first state. `write` gives the alternatives that lead from one state to another.
  Expression write_states(const Automaton& automaton, const Expression& end, const Expression& lookahead,
                          std::string (*write)(const Characters&, const Expression& next));
  /// `texts` are sorted, and share their first `shared` bytes, which are left out.
  Expression branch(std::span<const std::string> texts, std::size_t shared, int depth);
  Expression rest_of_string(std::int64_t least, std::int64_t most);
  void add_rules(std::int64_t count);

  Budget budget_;
  std::string rules_;
  std::unordered_map<std::string, Expression> names_;
  /// For each count of characters, the rest of a JSON string that has at most so many more.
  std::vector<Expression> short_rests_;
  int declared_ = 0;
  std::int64_t rule_count_ = 0;
};

}  // namespace unspool::grammar
