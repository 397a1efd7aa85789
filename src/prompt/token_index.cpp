#include "prompt/token_index.h"

#include <algorithm>
#include <utility>

namespace unspool {

TokenIndex::TokenIndex(std::vector<std::string> bytes) : bytes_(std::move(bytes)) {
  for (TokenId id = 0; id < std::ssize(bytes_); ++id) {
    if (!bytes_[id].empty()) sorted_.push_back(id);
  }
  std::ranges::stable_sort(sorted_, [&](TokenId a, TokenId b) { return bytes_[a] < bytes_[b]; });
}

std::string_view TokenIndex::bytes(TokenId id) const {
  return id >= 0 && id < std::ssize(bytes_) ? bytes_[id] : std::string_view();
}

std::span<const TokenId> TokenIndex::extending(std::string_view start) const {
  const auto first = std::ranges::partition_point(sorted_, [&](TokenId id) { return bytes(id) <= start; });
  return {first, std::partition_point(first, sorted_.end(), [&](TokenId id) { return bytes(id).starts_with(start); })};
}

}  // namespace unspool
