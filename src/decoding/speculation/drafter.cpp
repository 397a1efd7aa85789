#include "decoding/speculation/drafter.h"

#include <algorithm>
#include <utility>

namespace unspool {
namespace {

/// A rule of thumb for how often the token after a match is another: 2 in 3 after two tokens, 1 in 4 after eight.
float usual_miss_rate(int match_length) { return 2.4F / (static_cast<float>(match_length) + 1.5F); }

}  // namespace

void RecentOutputs::add(std::span<const TokenId> output) {
  output = output.last(std::min(output.size(), kHalfTokens - 1));
  if (newer_.text().size() + output.size() >= kHalfTokens) older_ = std::exchange(newer_, {});
  newer_.append(output);
  newer_.append_break();
}

SuffixIndex::Match RecentOutputs::find(std::span<const TokenId> query) const {
  const SuffixIndex::Match newer = newer_.find(query);
  const SuffixIndex::Match older = older_.find(query);
  return older.length > newer.length ? older : newer;
}

void Drafter::push(TokenId token) {
  constexpr float kFade = 0.95F;
  output_.push_back(token);
  if (confirmed_ >= std::ssize(guess_.tokens)) return;
  const bool missed = token != guess_.tokens[confirmed_];
  misses_ = kFade * misses_ + (missed ? 1.0F : 0.0F);
  usual_misses_ = kFade * usual_misses_ + usual_miss_rate(match_length_ + confirmed_);
  confirmed_ = missed ? static_cast<int>(guess_.tokens.size()) : confirmed_ + 1;
}

const Drafter::Guess& Drafter::guess(const Settings& settings, const RecentOutputs& recent, int most, int vocabulary) {
  // As if so many misses had been both expected and seen, which keeps the first few from deciding.
  constexpr float kPriorMisses = 2;
  index_new_tokens(settings);
  const SuffixIndex::Match own = index_.find(index_.text());
  const SuffixIndex::Match other = recent.find(index_.text());
  const SuffixIndex::Match& match = other.length > own.length ? other : own;
  guess_.tokens.clear();
  guess_.chances.clear();
  match_length_ = match.length;
  confirmed_ = 0;
  if (match.length == 0) return guess_;

  const float distrust = (misses_ + kPriorMisses) / (usual_misses_ + kPriorMisses);
  float chance = 1;
  for (int i = 0; i < most; ++i) {
    // A match that runs into the sequence's own end is a loop. Other outputs end with a break.
    const TokenId token = match.following[i % match.following.size()];
    chance *= 1 - distrust * usual_miss_rate(match.length + i);
    // A source may have ids that the decoder lacks.
    if (token == SuffixIndex::kBreak || token >= vocabulary) break;
    chance = std::max(chance, 0.0F);
    guess_.tokens.push_back(token);
    guess_.chances.push_back(chance);
  }
  return guess_;
}

void Drafter::index_new_tokens(const Settings& settings) {
  if (index_.text().empty()) {
    if (!settings.source.empty()) {
      index_.append(settings.source);
      index_.append_break();
    }
    index_.append(settings.prompt);
  }
  index_.append(output().subspan(std::exchange(indexed_, output_.size())));
}

}  // namespace unspool
