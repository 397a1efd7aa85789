#include "backend/conformance/router_margins.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::test {
namespace {

/// The least and the most that a score can be.
struct ScoreRange {
  double low = 0;
  double high = 0;
  int index = 0;
};

/// Keeps the best `count`, and says whether they beat the rest at any scores within their ranges.
bool keep_certain_best(std::vector<ScoreRange>& scores, int count) {
  std::ranges::sort(scores, std::greater{}, &ScoreRange::low);
  const bool certain = std::all_of(scores.begin() + count, scores.end(),
                                   [&](const ScoreRange& other) { return other.high < scores[count - 1].low; });
  scores.resize(count);
  return certain;
}

double sum_of_best_two(std::vector<ScoreRange> scores, double ScoreRange::*bound) {
  std::ranges::sort(scores, std::greater{}, bound);
  return scores[0].*bound + scores[1].*bound;
}

}  // namespace

RouterMargins::RouterMargins(const Program& program, const BackendOptions& options, DType dtype, float error)
    : error_(error) {
  for (const Operation& operation : program.operations) {
    const auto* experts = std::get_if<op::Experts>(&operation);
    if (experts == nullptr || std::holds_alternative<op::Embed>(program.operations[experts->logits])) continue;
    const Routing& routing = experts->routing;
    routers_.push_back({experts->logits, routing,
                        routing.choice_bias ? routing.choice_bias->to_floats() : std::vector<float>(routing.experts)});
  }
  if (!routers_.empty())
    interpreter_.emplace(program, CacheGroups(program, options.context), dtype, options.quantisation);
}

bool RouterMargins::is_certain(const Router& router, const reference::Row& logits) const {
  const Routing& routing = router.routing;
  const auto merit = [&](int expert, double shift) {
    const double logit = logits[expert] + shift;
    return routing.scores == Routing::Scores::kSoftmax ? logit
                                                       : 1 / (1 + std::exp(-logit)) + router.choice_bias[expert];
  };
  std::vector<ScoreRange> experts(routing.experts);
  for (int i = 0; i < routing.experts; ++i) experts[i] = {merit(i, -error_), merit(i, error_), i};
  if (routing.groups > 1) {
    const std::ptrdiff_t size = routing.experts / routing.groups;
    std::vector<ScoreRange> groups(routing.groups);
    for (int i = 0; i < routing.groups; ++i) {
      const std::vector members(experts.begin() + i * size, experts.begin() + (i + 1) * size);
      groups[i] = {sum_of_best_two(members, &ScoreRange::low), sum_of_best_two(members, &ScoreRange::high), i};
    }
    if (!keep_certain_best(groups, routing.chosen_groups)) return false;
    std::erase_if(experts, [&](const ScoreRange& expert) {
      return std::ranges::count(groups, expert.index / size, &ScoreRange::index) == 0;
    });
  }
  return keep_certain_best(experts, routing.chosen);
}

void RouterMargins::avoid_near_ties(Script& script, int vocabulary) const {
  if (!interpreter_) return;
  const int pages = ceil_div(static_cast<int>(script.tokens.size()), reference::kPageTokens);
  reference::KvCache cache{{pages, interpreter_->page_floats()},
                           {pages, interpreter_->window_page_floats()},
                           {2, interpreter_->state_floats()}};
  Span span{.pages = page_range(0, pages), .window_pages = page_range(0, pages), .is_long = script.is_long};
  for (TokenId& token : script.tokens) {
    cache.states.copy(std::array{PageCopy{0, 1}});
    for (int tries = 1;; ++tries, token = (token + 1) % vocabulary) {
      span.tokens = {token};
      const std::vector<reference::Row> values = interpreter_->trace(span, 0, cache);
      if (std::ranges::all_of(routers_, [&](const Router& each) { return is_certain(each, values[each.logits]); }))
        break;
      if (tries == vocabulary) fail("no token at position {} gives every router a margin of {}", span.position, error_);
      cache.states.copy(std::array{PageCopy{1, 0}});
    }
    ++span.position;
  }
}

}  // namespace unspool::test
