#include "tokenizer/models/merges.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <queue>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "base/utf8.h"

namespace unspool::text {
namespace {

/// Up to this many tokens, looking at every pair for each merge is faster than keeping a heap.
constexpr std::size_t kMaxScanned = 32;
/// SentencePiece's trainer makes pieces of 16 characters, and finding a piece's rules takes quadratic time.
constexpr std::size_t kMaxPieceBytes = 256;
/// Eight times Gemma's. Long pieces would otherwise take 70 times their bytes.
constexpr std::size_t kMaxScoredRules = std::size_t{1} << 22;

/// Lower for a higher score, and the same for equal ones, of which the leftmost is then applied.
std::uint32_t rank_of_score(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score);
  constexpr std::uint32_t kMagnitude = 0x7FFFFFFF;
  return score < 0 ? bits : kMagnitude - (bits & kMagnitude);
}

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

/// Ranks rules in the order in which they come.
class Merges::ListReader {
 public:
  ListReader(Merges& merges, const Vocabulary& vocabulary, std::size_t count)
      : merges_(merges), vocabulary_(vocabulary) {
    ranked_.reserve(count);
  }

  /// `reject` throws, given a reason.
  template <class Reject>
  void add(std::string_view left, std::string_view right, const Reject& reject) {
    const auto id_of = [&](std::string_view token) {
      const std::optional<TokenId> id = vocabulary_.find(token);
      if (!id) reject(fmt::format("\"{}\" is not in the vocabulary", token));
      return id.value_or(0);
    };
    if (left.empty() || right.empty()) reject("has an empty token");
    const TokenId left_id = id_of(left);
    const std::uint64_t pair = pair_of(left_id, id_of(right));
    joined_.assign(left).append(right);
    // Trainers number tokens in the order of their merges, and trying that id first saves a trip to memory.
    result_ = vocabulary_.text(result_ + 1) == joined_ ? result_ + 1 : id_of(joined_);
    ranked_.push_back({pair, static_cast<std::uint32_t>(ranked_.size()), result_});
    merges_.allow_joint(left, right);
  }

  void finish() { merges_.index(ranked_); }

 private:
  Merges& merges_;
  const Vocabulary& vocabulary_;
  std::vector<Rule> ranked_;
  std::string joined_;
  TokenId result_ = 0;
};

Merges::Merges(Field list, const Vocabulary& vocabulary) {
  ListReader reader(*this, vocabulary, list.elements().size());
  for (const Field entry : list.elements()) {
    if (entry.is_string() && entry.string().starts_with("#version")) continue;
    const auto [left, right] = sides_of(entry);
    reader.add(left, right, [&](std::string_view reason) { entry.refuse(reason); });
  }
  reader.finish();
}

Merges::Merges(std::span<const std::string_view> list, const Vocabulary& vocabulary) {
  ListReader reader(*this, vocabulary, list.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    const auto reject = [&](std::string_view reason) { refuse("is wrong at rule {}: {}", i, printable(reason)); };
    const std::size_t space = list[i].find(' ', 1);
    if (space == std::string_view::npos) reject("it must be two tokens and a space");
    reader.add(list[i].substr(0, space), list[i].substr(space + 1), reject);
  }
  reader.finish();
}

Merges Merges::by_score(std::span<const float> scores, const Vocabulary& vocabulary) {
  Merges merges;
  std::vector<Rule> rules;
  for (TokenId id = 0; id < static_cast<TokenId>(vocabulary.id_count()); ++id) {
    const std::string_view text = vocabulary.text(id).value_or("");
    if (std::isnan(scores[id]) || text.size() > kMaxPieceBytes) continue;
    for (std::size_t cut = 1; cut < text.size(); ++cut) {
      if (is_continuation_byte(text[cut])) continue;
      const std::optional<TokenId> left = vocabulary.find(text.substr(0, cut));
      const std::optional<TokenId> right = left ? vocabulary.find(text.substr(cut)) : std::nullopt;
      if (!left || !right) continue;
      rules.push_back({pair_of(*left, *right), rank_of_score(scores[id]), id});
      merges.allow_joint(text.substr(0, cut), text.substr(cut));
    }
    if (rules.size() > kMaxScoredRules) refuse("can be joined in over {} ways", kMaxScoredRules);
  }
  merges.index(rules);
  return merges;
}

// In a loop of its own, so that the cache misses overlap.
void Merges::index(std::span<const Rule> rules) {
  rules_.resize(std::bit_ceil(2 * rules.size() + 2));
  hash_shift_ = std::countl_zero(rules_.size()) + 1;
  for (const Rule& next : rules) rules_[slot_of(next.pair)] = next;
}

void Merges::allow_joint(std::string_view left, std::string_view right) {
  joints_.set(joint(last_character(left).code, first_character(right).code));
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
