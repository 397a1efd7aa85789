#include "models/layers/token_tables.h"

#include <algorithm>
#include <vector>

namespace unspool {
namespace {

bool same_values(const Weight& a, const Weight& b) {
  if (a.is_alias_of(b)) return true;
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

/// Each module's table.
std::vector<Weight> read_tied_tables(const std::vector<Module>& modules, const TableShape& shape) {
  const auto first_stored = std::ranges::find_if(modules, &Module::has_weight);
  const Module& owner = first_stored != modules.end() ? *first_stored : modules.front();
  const Weight common = owner.embedding(shape.vocabulary, shape.hidden);
  std::vector<Weight> tables(modules.size(), common);
  for (std::size_t i = 0; i < modules.size(); ++i) {
    if (&modules[i] == &owner || !modules[i].has_weight()) continue;
    const Weight own = modules[i].embedding(shape.vocabulary, shape.hidden);
    if (!same_values(own, common)) tables[i] = own;
  }
  return tables;
}

/// Each input's table, and last the output layer's.
std::vector<Weight> read_tables(std::vector<Module> inputs, const Module& output, const TableShape& shape) {
  if (shape.tied) inputs.push_back(output);
  std::vector<Weight> tables = read_tied_tables(inputs, shape);
  if (!shape.tied) tables.push_back(output.embedding(shape.vocabulary, shape.hidden));
  return tables;
}

}  // namespace

std::pair<Weight, Weight> read_table_pair(const Module& embedding, const Module& output, const TableShape& shape) {
  const std::vector<Weight> tables = read_tables({embedding}, output, shape);
  return {tables[0], tables[1]};
}

TokenTables read_token_tables(const Module& root, const TokenTableNames& names, const TableShape& shape) {
  const Module body = root[names.embedding].has_weight() ? root : root[names.body];
  const auto [embedding, output] = read_table_pair(body[names.embedding], root[names.output], shape);
  return {body, embedding, output};
}

TokenTables read_text_tables(const Module& root, const TableShape& shape) {
  for (const std::string_view body : {"model.language_model", "language_model.model", "language_model"}) {
    if (!root[body]["embed_tokens"].has_weight()) continue;
    const bool is_inside = root["language_model.lm_head"].has_weight();
    return read_token_tables(root, {body, "embed_tokens", is_inside ? "language_model.lm_head" : "lm_head"}, shape);
  }
  return read_token_tables(root, {"model", "embed_tokens"}, shape);
}

EncoderDecoderTables read_shared_tables(const Module& body, const Module& output, const TableShape& shape) {
  const std::vector<Weight> tables =
      read_tables({body["shared"], body["encoder"]["embed_tokens"], body["decoder"]["embed_tokens"]}, output, shape);
  return {tables[1], tables[2], tables[3]};
}

}  // namespace unspool
