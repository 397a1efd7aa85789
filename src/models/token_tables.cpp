#include "models/token_tables.h"

#include <algorithm>
#include <vector>

namespace unspool {
namespace {

bool same_values(const Weight& a, const Weight& b) {
  const std::int64_t chunk_rows = std::max<std::int64_t>(1, (1 << 20) / a.columns());
  const auto read = [&](const Weight& weight, std::int64_t first) {
    const std::int64_t rows = std::min(chunk_rows, weight.rows() - first);
    const DType type = a.type() == b.type() ? a.type() : DType::kF32;
    std::vector<char> bytes(rows * weight.columns() * size_of(type));
    weight.read_rows(first, rows, type, bytes.data());
    weight.drop_pages();
    return bytes;
  };
  for (std::int64_t first = 0; first < a.rows(); first += chunk_rows) {
    if (read(a, first) != read(b, first)) return false;
  }
  return true;
}

}  // namespace

TokenTables read_token_tables(const Module& root, const TokenTableLayout& layout) {
  const Module body = root[layout.embedding].has_weight() ? root : root[layout.body];
  const Module input = body[layout.embedding];
  const Module head = root["lm_head"];
  const auto table = [&](const Module& module) { return module.embedding(layout.vocabulary, layout.hidden); };

  if (layout.tied && !(input.has_weight() && head.has_weight())) {
    const Weight only = table(head.has_weight() ? head : input);
    return {body, only, only};
  }
  const Weight embedding = table(input);
  const Weight output = table(head);
  return {body, embedding, layout.tied && same_values(embedding, output) ? embedding : output};
}

}  // namespace unspool
