#include "tokenizer/models/merges.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <queue>
#include <utility>

#include "base/utf8.h"

namespace unspool::text {
namespace {

/// Up to this many tokens, looking at every pair for each merge is faster than keeping a heap.
constexpr std::size_t kMaxScanned = 32;

std::pair<std::string_view, std::string_view> sides_of(Field rule) {
  if (rule.is_string()) {
    const std::string_view text = rule.string();
    const std::size_t space = text.find(' ');
    if (space == std::string_view::npos || space != text.rfind(' ')) rule.refuse("must be two tokens and one space");
    return {text.substr(0, space), text.substr(space + 1)};
  }
  const auto [left, right] = rule.pair("two tokens");
  return {left.string(), right.string()};
}

}  // namespace

Merges::Merges(Field list, const Vocabulary& vocabulary)
    : rules_(std::bit_ceil(2 * list.elements().size() + 2)), hash_shift_(std::countl_zero(rules_.size()) + 1) {
  std::vector<Rule> ranked;
  ranked.reserve(rules_.size() / 2);
  std::string joined;
  TokenId result = 0;
  for (const Field entry : list.elements()) {
    if (entry.is_string() && entry.string().starts_with("#version")) continue;
    const auto id_of = [&](std::string_view token) {
      const std::optional<TokenId> id = vocabulary.find(token);
      if (!id) entry.refuse(fmt::format("\"{}\" is not in the vocabulary", token));
      return *id;
    };
    const auto [left, right] = sides_of(entry);
    if (left.empty() || right.empty()) entry.refuse("has an empty token");
    const TokenId left_id = id_of(left);
    const std::uint64_t pair = pair_of(left_id, id_of(right));
    joined.assign(left).append(right);
    // Trainers number tokens in the order of their merges, and trying that id first saves a trip to memory.
    result = vocabulary.text(result + 1) == joined ? result + 1 : id_of(joined);
    ranked.push_back({pair, static_cast<std::uint32_t>(ranked.size()), result});
    joints_.set(joint(last_character(left).code, first_character(right).code));
  }
  // In a loop of its own, so that the cache misses overlap.
  for (const Rule& next : ranked) rules_[slot_of(next.pair)] = next;
}

std::size_t Merges::slot_of(std::uint64_t pair) const {
  std::size_t slot = (pair * kHashFactor) >> hash_shift_;
  while (rules_[slot].pair != pair && rules_[slot].pair != kNoPair) slot = (slot + 1) & (rules_.size() - 1);
  return slot;
}

std::size_t Merges::apply(std::span<TokenId> ids) const {
  if (ids.size() < 2) return ids.size();
  return ids.size() <= kMaxScanned ? apply_by_scanning(ids) : apply_by_heap(ids);
}

std::size_t Merges::apply_by_scanning(std::span<TokenId> ids) const {
  std::array<const Rule*, kMaxScanned> rules;  // For each token and the one after it.
  std::size_t pairs = ids.size() - 1;
  for (std::size_t i = 0; i < pairs; ++i) rules[i] = &rule(ids[i], ids[i + 1]);
  while (pairs > 0) {
    // With the rank above the place in one number, the search has no branch to mispredict.
    std::uint64_t best = UINT64_MAX;
    for (std::size_t i = 0; i < pairs; ++i) best = std::min(best, pair_of(rules[i]->rank, i));
    if (best >> 32 == kNoRank) break;
    const std::size_t place = static_cast<std::uint32_t>(best);
    ids[place] = rules[place]->result;
    --pairs;
    for (std::size_t i = place; i < pairs; ++i) {
      ids[i + 1] = ids[i + 2];
      rules[i] = rules[i + 1];
    }
    if (place > 0) rules[place - 1] = &rule(ids[place - 1], ids[place]);
    if (place < pairs) rules[place] = &rule(ids[place], ids[place + 1]);
  }
  return pairs + 1;
}

std::size_t Merges::apply_by_heap(std::span<TokenId> ids) const {
  struct Link {
    std::size_t previous = 0;
    std::size_t next = 0;
    /// For this token and the next. Null for the last token, and for one that was merged away.
    const Rule* rule = nullptr;
  };
  using Candidate = std::pair<std::uint32_t, std::size_t>;  // A rank and a place.

  const std::size_t end = ids.size();
  std::vector<Link> links(end);
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t place) {
    Link& link = links[place];
    link.rule = link.next == end ? nullptr : &rule(ids[place], ids[link.next]);
    if (link.rule != nullptr && link.rule->rank != kNoRank) candidates.emplace(link.rule->rank, place);
  };
  for (std::size_t place = 0; place < end; ++place) {
    links[place] = {.previous = place - 1, .next = place + 1};
    consider(place);
  }

  while (!candidates.empty()) {
    const auto [rank, place] = candidates.top();
    candidates.pop();
    Link& link = links[place];
    if (link.rule == nullptr || link.rule->rank != rank) continue;  // Overtaken by a merge beside it.
    ids[place] = link.rule->result;
    links[link.next].rule = nullptr;
    link.next = links[link.next].next;
    if (link.next != end) links[link.next].previous = place;
    if (place > 0) consider(link.previous);
    consider(place);
  }

  std::size_t count = 0;
  for (std::size_t place = 0; place != end; place = links[place].next) ids[count++] = ids[place];
  return count;
}

}  // namespace unspool::text
