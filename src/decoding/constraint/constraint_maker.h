#pragma once

#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "decoding/constraint/constraint.h"
#include "decoding/constraint/mask_workers.h"
#include "decoding/constraint/matcher.h"

namespace unspool {

/// Compiles grammars on its callers' threads. It costs nothing until a request has a constraint.
class ConstraintMaker {
 public:
  ConstraintMaker(std::optional<text::Tokenizer> tokenizer, int vocabulary);

  /// One for each choice, or none for a request without a constraint. They must not outlive this. Throws InputError.
  std::vector<Constraint> make(const Settings& settings);

 private:
  using Compiled = std::shared_future<std::shared_ptr<const CompiledGrammar>>;

  struct Entry {
    /// A grammar is shared only within a cache scope, so that no client can time whether another has used it.
    std::string scope;
    ConstraintSource source;
    Compiled compiled;
  };

  std::shared_ptr<const CompiledGrammar> compile(const ConstraintSource& source, const std::string& scope);
  void evict();

  std::optional<text::Tokenizer> tokenizer_;
  int vocabulary_size_;
  std::once_flag indexed_;
  std::unique_ptr<const GrammarVocabulary> vocabulary_;
  std::mutex mutex_;
  /// The most recently used first.
  std::list<Entry> recent_;
  MaskWorkers workers_;
};

}  // namespace unspool
