#pragma once

// The interface of a back end for a program whose output is pooled: an embedding model or a reranker. A step is a list
// of whole texts, packed without padding. Nothing is sampled, and nothing is kept for the next step.

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "program/program.h"

namespace unspool {

struct Text {
  std::vector<TokenId> tokens;
  /// Each token's row in the table of positions. Empty where that is its position.
  std::vector<int> position_ids;
  /// Pooling leaves out the tokens before this one.
  int first_pooled = 0;

  int length() const { return static_cast<int>(tokens.size()); }
  int position_id(int index) const { return position_ids.empty() ? index : position_ids[index]; }
};

using Texts = std::span<const Text* const>;

/// What a step may hold.
struct PoolingCapacity {
  /// At least BackendOptions::context.
  int step_tokens = 0;
  /// A longer step is no faster, so only a single long text should make one.
  int best_tokens = 0;
  int texts = 0;
  int steps_in_flight = 1;

  /// For a device that does best with `tokens`, unless the options say otherwise.
  static PoolingCapacity of(const BackendOptions& options, int tokens, int steps_in_flight);
  /// Enough for any step, in which each text starts a page.
  int pages(int page_tokens) const { return step_tokens / page_tokens + texts; }
};

/// A compiled model. One thread at a time uses it. A text's row depends only on that text, to the last bit.
class PoolingBackend {
 public:
  virtual ~PoolingBackend() = default;

  virtual const PoolingCapacity& capacity() const = 0;
  virtual const BackendInfo& info() const = 0;

  /// Starts a step. The texts need not outlive the call.
  virtual void submit(Texts texts) = 0;
  /// Waits for the oldest step in flight, and gives its texts' rows of the output, end to end.
  virtual std::vector<float> collect() = 0;
};

/// What a program's texts must keep to.
class TextLimits {
 public:
  /// Throws InputError for options or operations that a pooled program cannot have.
  TextLimits(const Program& program, const BackendOptions& options);

  /// Throws Error for a step that would reach outside the back end's memory.
  void check(Texts texts, const PoolingCapacity& capacity) const;

 private:
  int context_;
  int vocabulary_;
  int position_rows_;
};

/// Mixed into the errors of check_room(), for a caller that may shorten the context.
struct PoolingShortfall {};

/// Throws where the back end would take more than it may: InputError if `memory` is the limit, and Error if the device
/// is.
void check_room(const BackendInfo& needs, std::size_t available_bytes, const BackendOptions& options);

}  // namespace unspool
