#include "cli/batch/cut_outputs.h"

#include <fmt/core.h>

#include "cli/terminal/console.h"

namespace unspool::cli {

void CutOutputs::add(const Request& request, const Result& result, std::string_view place) {
  for (const Completion& choice : result.choices) {
    const auto tokens = static_cast<int>(choice.token_ids.size());
    const bool is_at_default = tokens == result.default_max_tokens;
    const bool is_cut = choice.finish_reason == FinishReason::kLength || (is_at_default && result.forces_end);
    if (!is_cut || tokens == request.max_tokens) continue;
    Count& count = is_at_default ? by_default_ : by_context_;
    if (count.outputs++ > 0) continue;
    count.first_place = place;
    count.first_tokens = tokens;
  }
}

std::string CutOutputs::Count::subject() const {
  if (first_place.empty()) return outputs == 1 ? "the output was" : fmt::format("{} outputs were", outputs);
  if (outputs == 1) return fmt::format("the output of {} was", first_place);
  return fmt::format("{} outputs, first that of {}, were", outputs, first_place);
}

void CutOutputs::log(int context) const {
  if (by_default_.outputs > 0) {
    log_line(fmt::format("{} cut by a default limit, after {} tokens; --max-tokens allows more", by_default_.subject(),
                         by_default_.first_tokens));
  }
  if (by_context_.outputs > 0) {
    log_line(fmt::format("{} cut because the context of {} tokens is full", by_context_.subject(), context));
  }
}

}  // namespace unspool::cli
