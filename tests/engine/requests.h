#pragma once

#include <vector>

#include "unspool/engine.h"

namespace unspool::testing {

/// Has a tokenizer of 301 ids, the end token 0, and a context of 256.
inline constexpr const char* kTinyLlama = "tests/data/tiny/llama";

/// Ids that every tiny checkpoint has.
inline std::vector<TokenId> some_ids(int count, int seed) {
  std::vector<TokenId> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = 1 + (seed * 17 + i * i * 7 + i) % 60;
  return ids;
}

inline std::vector<Result> run_together(Engine& engine, const std::vector<Request>& requests) {
  std::vector<Result> results;
  for (const Stream& stream : engine.submit(requests)) results.push_back(stream.result());
  return results;
}

}  // namespace unspool::testing
