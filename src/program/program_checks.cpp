#include "program/program_checks.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"

namespace unspool {
namespace {

void check_tables(const Program& program) {
  const auto* first = std::get_if<op::Embed>(&program.operations.front());
  const bool has_source = std::ranges::count(program.values, Rows::kSource, &ValueShape::rows) > 0;
  if ((first != nullptr && first->index != op::Embed::Index::kToken) || has_source != program.has_encoder()) {
    fail("finish: the first value must embed the prompt's tokens, or be an input");
  }
  for (std::size_t i = 0; i < program.operations.size(); ++i) {
    const auto* embed = std::get_if<op::Embed>(&program.operations[i]);
    if (embed == nullptr) continue;
    const int tokens = program.values[i].rows == Rows::kSource ? program.prompt_vocabulary() : program.vocabulary();
    const int needed = embed->index == op::Embed::Index::kToken ? tokens : program.max_context;
    if (embed->table.rows() < needed) {
      fail("embed: {} has {} rows, but needs {}", embed->table.name(), embed->table.rows(), needed);
    }
  }
}

/// A source is kept in KV cache pages that are laid out for the decoder's self-attention.
void check_source_fits_pages(const Program& program) {
  std::vector<AttentionShape> decoder;
  std::vector<AttentionShape> encoder;
  std::vector<AttentionShape> cross;
  for (const Operation& operation : program.operations) {
    if (std::holds_alternative<op::LatentAttention>(operation)) fail("finish: a source's pages cannot hold latents");
    const auto* attention = std::get_if<op::Attention>(&operation);
    if (attention == nullptr) continue;
    const auto from_source = [&](ValueId value) { return program.values[value].rows == Rows::kSource; };
    (from_source(attention->query) ? encoder
     : from_source(attention->key) ? cross
                                   : decoder)
        .push_back(attention->shape);
  }
  if (cross.empty() || cross.size() > decoder.size()) {
    fail("finish: an encoder needs from 1 cross-attention to as many as the {} self-attentions, not {}", decoder.size(),
         cross.size());
  }
  for (std::size_t layer = 0; layer < cross.size(); ++layer) {
    const AttentionShape& shape = cross[layer];
    const AttentionShape& page = decoder[layer];
    if (shape.heads != page.heads || shape.kv_heads != page.kv_heads || shape.head_size != page.head_size) {
      fail("finish: a cross-attention has {} heads and {} key heads of {}, but the self-attention {} and {} of {}",
           shape.heads, shape.kv_heads, shape.head_size, page.heads, page.kv_heads, page.head_size);
    }
  }
  const AttentionShape& page = decoder.front();
  for (const AttentionShape& shape : encoder) {
    if (shape.kv_heads * shape.head_size > page.kv_heads * page.head_size) {
      fail("finish: the encoder's keys have width {}, more than the decoder's {}", shape.kv_heads * shape.head_size,
           page.kv_heads * page.head_size);
    }
  }
}

}  // namespace

void check_whole_program(const Program& program) {
  check_tables(program);
  if (program.has_encoder() && program.outputs.logits) check_source_fits_pages(program);
}

}  // namespace unspool
