#include "decoding/speculation/suffix_index.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace unspool {

void SuffixIndex::append(std::span<const TokenId> tokens) {
  std::size_t first = text_.size();
  text_.insert(text_.end(), tokens.begin(), tokens.end());
  earlier_.resize(text_.size());
  if (text_.size() > latest_.size()) {
    latest_.assign(std::bit_ceil(text_.size()), 0);
    first = 0;
  }
  for (std::size_t place = std::max<std::size_t>(first, kShortestMatch); place < text_.size(); ++place) {
    if (text_[place] == kBreak) continue;
    earlier_[place] = std::exchange(latest_[chain_of(text().first(place))], static_cast<int>(place));
  }
}

SuffixIndex::Match SuffixIndex::find(std::span<const TokenId> query) const {
  Match best;
  if (query.size() < kShortestMatch || text_.empty()) return best;
  query = query.last(std::min<std::size_t>(query.size(), kLongestMatch));
  int place = latest_[chain_of(query)];
  for (int tried = 0; place > 0 && tried < kMostPlaces && best.length < std::ssize(query); ++tried) {
    const std::span<const TokenId> before = text().first(place);
    const auto differs = std::mismatch(query.rbegin(), query.rend(), before.rbegin(), before.rend()).first;
    const auto length = static_cast<int>(differs - query.rbegin());
    if (length >= kShortestMatch && length > best.length) best = {length, text().subspan(place)};
    place = earlier_[place];
  }
  return best;
}

std::size_t SuffixIndex::chain_of(std::span<const TokenId> before) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  std::uint64_t hash = 0;
  for (const TokenId token : before.last(kShortestMatch)) {
    hash = (hash + static_cast<std::uint32_t>(token)) * kGoldenRatio;
  }
  return (hash >> 32) & (latest_.size() - 1);
}

}  // namespace unspool
