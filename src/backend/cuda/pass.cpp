#include "backend/cuda/pass.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

namespace unspool::cuda {
namespace {

static_assert(PickResult::kMaxAlternatives == kMaxAlternatives);

int count_of(const auto& items) { return static_cast<int>(items.size()); }

RowInput row_input(const Span& span, int offset) {
  const int position = span.position + offset;
  const int slot = offset == 0 ? span.first_token_slot.value_or(-1) : -1;
  return {span.tokens[offset], slot, position, span.pages[position / kPageTokens]};
}

void add_pick(Pass& pass, int row, const Pick& pick, int result, int choosable) {
  const Sampling& sampling = pick.sampling;
  const bool draws = !pick.forced && sampling.temperature > 0;
  pass.picked_rows.push_back(row);
  pass.picks.push_back({.key = sampling.key,
                        .temperature = draws ? sampling.temperature : 0,
                        .top_k = draws && sampling.top_k < choosable ? sampling.top_k : 0,
                        .top_p = draws ? sampling.top_p : 1,
                        .alternatives = std::min(pick.alternatives, choosable),
                        .forced = pick.forced.value_or(-1),
                        .token_slot = pick.slot.value_or(-1),
                        .result = result});
}

void add_prompt(Pass& pass, const Span& span, int result, const PassOptions& options) {
  const int first_row = count_of(pass.rows);
  const int tokens = count_of(span.tokens);
  for (int offset = 0; offset < tokens; offset += QueryTile::kMaxRows) {
    const int rows = std::min(QueryTile::kMaxRows, tokens - offset);
    pass.tiles.push_back({first_row + offset, rows, span.position + offset, count_of(pass.pages)});
  }
  const auto pages = span.pages.begin();
  pass.pages.insert(pass.pages.end(), pages, pages + ceil_div(span.position + tokens, kPageTokens));
  for (int offset = 0; offset < tokens; ++offset) pass.rows.push_back(row_input(span, offset));
  for (const Pick& pick : span.picks) add_pick(pass, first_row + pick.offset, pick, result++, options.choosable_tokens);
}

void add_generated(std::vector<Pass>& passes, const Span& span, int result, const PassOptions& options) {
  for (int offset = 0; offset < count_of(span.tokens); ++offset) {
    const int keys = span.position + offset + 1;
    const int splits = ceil_div(keys, KeySplit::kKeys);
    if (passes.empty() || count_of(passes.back().splits) + splits > options.max_splits) {
      passes.push_back({.role = Role::kGenerated});
    }
    Pass& pass = passes.back();
    const int row = count_of(pass.rows);
    pass.rows.push_back(row_input(span, offset));
    for (int index = 0; index < splits; ++index) {
      const int first_key = index * KeySplit::kKeys;
      const int first_page = index * KeySplit::kPages;
      KeySplit split{row, std::min(KeySplit::kKeys, keys - first_key), span.position - first_key, index, splits, {}};
      std::copy_n(span.pages.begin() + first_page, ceil_div(split.keys, kPageTokens), std::begin(split.pages));
      pass.splits.push_back(split);
    }
    for (int i = 0; i < count_of(span.picks); ++i) {
      if (span.picks[i].offset == offset) add_pick(pass, row, span.picks[i], result + i, options.choosable_tokens);
    }
  }
}

void fill_buckets(Pass& pass) {
  pass.rows.resize(bucket(count_of(pass.rows)), {.token_slot = -1, .page = -1});
  pass.splits.resize(bucket(count_of(pass.splits)));
  pass.picks.resize(bucket(count_of(pass.picks)), {.top_p = 1, .forced = -1, .token_slot = -1, .result = -1});
  pass.picked_rows.resize(pass.picks.size());
}

}  // namespace

int bucket(int count) {
  if (count == 0) return 0;
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  return count <= 16 ? power : round_up(count, power / 4);
}

PassLayout::PassLayout(const PassShape& shape) {
  std::size_t end = 0;
  const auto place = [&end](std::size_t count, std::size_t item_bytes) {
    return std::exchange(end, round_up<std::size_t>(end + count * item_bytes, 16));
  };
  rows = place(shape.rows, sizeof(RowInput));
  picks = place(shape.picks, sizeof(PickInput));
  picked_rows = place(shape.picks, sizeof(int));
  splits = place(shape.splits, sizeof(KeySplit));
  tiles = place(shape.tiles, sizeof(QueryTile));
  pages = place(shape.pages, sizeof(int));
  bytes = end;
}

PassShape Pass::shape() const {
  PassShape shape{role, count_of(rows), count_of(picks), count_of(splits), count_of(tiles), count_of(pages)};
  for (const PickInput& pick : picks) {
    shape.sampling |= pick.temperature > 0;
    shape.top_k |= pick.top_k > 0;
    shape.top_p |= pick.top_p < 1;
    shape.alternatives |= pick.alternatives > 0;
  }
  return shape;
}

void Pass::write(char* to) const {
  const PassLayout layout(shape());
  const auto put = [to](std::size_t offset, const auto& items) {
    if (!items.empty()) std::memcpy(to + offset, items.data(), items.size() * sizeof(items[0]));
  };
  put(layout.rows, rows);
  put(layout.picks, picks);
  put(layout.picked_rows, picked_rows);
  put(layout.splits, splits);
  put(layout.tiles, tiles);
  put(layout.pages, pages);
}

std::vector<Pass> make_passes(const Step& step, const PassOptions& options) {
  std::vector<Pass> passes;
  Pass prompts;
  int result = options.first_result;
  for (const Span& span : step.spans) {
    if (span.role == Role::kPrompt) {
      add_prompt(prompts, span, result, options);
    } else {
      add_generated(passes, span, result, options);
    }
    result += count_of(span.picks);
  }
  for (Pass& pass : passes) fill_buckets(pass);
  if (!prompts.rows.empty()) {
    // The longest tiles start first, so that the short ones fill the gaps at the end.
    std::ranges::sort(prompts.tiles, std::greater{}, &QueryTile::first_position);
    passes.push_back(std::move(prompts));
  }
  return passes;
}

}  // namespace unspool::cuda
