#pragma once

// Constrained output. request/grammar writes a grammar, and this folder follows it token by token.
//
//   matcher.h            all that touches XGrammar
//   constraint_maker.h   compiles a request's grammar, and keeps recent ones
//   constraint.h         one choice's place in its grammar, and its next masks
//   mask_workers.h       the threads that make them

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>

#include "prompt/healing.h"
#include "request/grammar/constraint_source.h"
#include "tokenizer/tokenizer.h"

namespace xgrammar {
class CompiledGrammar;
class GrammarMatcher;
class TokenizerInfo;
}  // namespace xgrammar

namespace unspool {

/// A model's tokens in the order of their bytes.
class GrammarVocabulary {
 public:
  GrammarVocabulary(const text::Tokenizer& tokenizer, int size);

 private:
  friend class CompiledGrammar;
  std::shared_ptr<const xgrammar::TokenizerInfo> info_;
};

/// It keeps each state's mask from when that is first needed, and so grows. Any number of threads may use it at once.
class CompiledGrammar {
 public:
  /// Throws InputError.
  CompiledGrammar(const ConstraintSource& source, const GrammarVocabulary& vocabulary);

  const std::string& field() const { return field_; }
  std::size_t bytes() const;

 private:
  friend class Matcher;
  std::string field_;
  int vocabulary_;
  std::shared_ptr<const xgrammar::CompiledGrammar> compiled_;
};

/// A place in a grammar. A call throws InputError where it takes too many steps, or once `abandoned` is raised, and the
/// matcher is then of no more use.
class Matcher {
 public:
  Matcher(const CompiledGrammar& grammar, const std::atomic<bool>& abandoned);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// Returns whether the token may come next, and otherwise changes nothing.
  bool accept(TokenId token);
  void roll_back(int tokens);
  /// The tokens that go on with the text.
  TokenMask mask();
  bool is_complete() const;

 private:
  const CompiledGrammar& grammar_;
  const std::atomic<bool>& abandoned_;
  std::unique_ptr<xgrammar::GrammarMatcher> matcher_;
};

}  // namespace unspool
