#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "request/settings.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

class CompiledGrammar;
class MaskWorkers;

/// One choice's way through its grammar. The step loop gives it tokens, and other threads make the masks that follow.
class Constraint {
 public:
  /// One for each of the request's choices, with the first mask made on this thread. Throws InputError.
  static std::vector<Constraint> for_choices(const Settings& settings, std::shared_ptr<const CompiledGrammar> grammar,
                                             const text::Tokenizer& tokenizer, MaskWorkers& workers);

  Constraint(Constraint&&) noexcept = default;
  Constraint& operator=(Constraint&&) = delete;
  /// Stops the work on its masks.
  ~Constraint();

  const SharedMask& first_mask() const { return first_mask_; }

  /// Takes the next token, and starts on the mask after it.
  void push(TokenId token);
  /// Starts on the masks after each of a draft's tokens, as far as the grammar allows them.
  void look_ahead(std::span<const TokenId> draft);
  /// The mask after the tokens so far and `ahead` tokens of the draft. Null where it is not ready by the deadline, or
  /// where the draft has left the grammar.
  SharedMask mask(std::size_t ahead, std::chrono::steady_clock::time_point deadline) const;

  /// Whether a recent mask took longer than a GPU's step would hide.
  bool is_slow() const;
  /// Once the mask is ready: whether the text so far is whole.
  bool is_complete() const;
  /// Why the mask is empty, if it could not be made.
  std::exception_ptr error() const;

 private:
  class State;
  Constraint(std::shared_ptr<State> state, SharedMask first_mask);

  std::shared_ptr<State> state_;
  SharedMask first_mask_;
};

}  // namespace unspool
