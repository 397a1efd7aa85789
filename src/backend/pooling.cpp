#include "backend/pooling.h"

#include <algorithm>
#include <limits>

#include "backend/checks.h"
#include "backend/kv_cache_budget.h"
#include "base/byte_size.h"
#include "base/fail.h"

namespace unspool {
namespace {

template <class Base>
struct WithPoolingShortfall : Base, PoolingShortfall {
  using Base::Base;
};

bool all_below(std::span<const int> indices, int count) {
  return std::ranges::all_of(indices, [&](int index) { return index >= 0 && index < count; });
}

}  // namespace

PoolingCapacity PoolingCapacity::of(const BackendOptions& options, int tokens, int steps_in_flight) {
  // Shorter texts leave a step part empty, which spares a page for each.
  constexpr int kShortText = 8;
  const int best = options.step_tokens > 0 ? options.step_tokens : tokens;
  const int texts = options.max_batch > 0 ? options.max_batch : std::max(best / kShortText, 1);
  return {std::max(best, options.context), best, std::min(texts, best), steps_in_flight};
}

TextLimits::TextLimits(const Program& program, const BackendOptions& options)
    : context_(options.context),
      vocabulary_(program.prompt_vocabulary()),
      position_rows_(std::numeric_limits<int>::max()) {
  if (!program.outputs.pooled) fail("the program's output is not pooled");
  check_options(options, program);
  for (const Operation& operation : program.operations) {
    if (std::holds_alternative<op::DeltaNet>(operation)) refuse("a model with recurrent layers cannot embed texts");
    const auto* embed = std::get_if<op::Embed>(&operation);
    if (embed != nullptr && embed->index == op::Embed::Index::kPosition) {
      position_rows_ = std::min(position_rows_, static_cast<int>(embed->table.rows()));
    }
  }
}

void TextLimits::check(Texts texts, const PoolingCapacity& capacity) const {
  if (texts.empty() || std::ssize(texts) > capacity.texts) fail("bad step: it has {} texts", texts.size());
  std::int64_t tokens = 0;
  for (const Text* text : texts) {
    if (text->first_pooled < 0 || text->first_pooled >= text->length() || text->length() > context_) {
      fail("bad step: a text of {} tokens is pooled from {} on", text->length(), text->first_pooled);
    }
    const bool has_all_ids = text->position_ids.empty() || text->position_ids.size() == text->tokens.size();
    if (!has_all_ids || !all_below(text->tokens, vocabulary_) || !all_below(text->position_ids, position_rows_)) {
      fail("bad step: a text's tokens or positions are outside their tables");
    }
    tokens += text->length();
  }
  if (tokens > capacity.step_tokens) fail("bad step: it has {} tokens, over {}", tokens, capacity.step_tokens);
}

void check_room(const BackendInfo& needs, std::size_t available_bytes, const BackendOptions& options) {
  const bool is_capped = allowed_bytes(options) < available_bytes;
  const std::size_t limit = std::min(allowed_bytes(options), available_bytes);
  const std::size_t working = needs.workspace_bytes + needs.cache_bytes;
  if (needs.weight_bytes + working <= limit) return;
  const std::string need =
      fmt::format("the model needs {} ({} of weights, and {} of workspace for a context of {} tokens)",
                  format_bytes(needs.weight_bytes + working), format_bytes(needs.weight_bytes), format_bytes(working),
                  options.context);
  if (is_capped) {
    throw WithPoolingShortfall<InputError>(fmt::format("{}, but {}", need, describe_memory_limit(options)), "memory");
  }
  throw WithPoolingShortfall<Error>(fmt::format("{}, but {} has {} free", need, needs.device, format_bytes(limit)));
}

}  // namespace unspool
