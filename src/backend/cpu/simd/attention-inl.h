// Flash attention over the paged KV cache, for prefill and decode alike. Keys are taken in blocks at fixed positions
// and values page by page, so a query's sums are the same whichever queries it is computed with. Pages that no query
// sees are never read.

namespace unspool::cpu::HWY_NAMESPACE {

/// One query's scores for a block of keys. Outside [begin, end) lie those of keys that it may not see, or nothing.
struct BlockScores {
  float* scores;
  int begin;
  int end;
  /// The position bias of each key, or null.
  const float* bias;
};

/// One query's online softmax: the largest score so far, and the sum of exp(score - top).
struct OnlineSoftmax {
  float top = -kInfinity;
  float total = 0;

  /// Turns more scores into weights, and gives the factor by which all earlier weights shrink.
  float absorb(const BlockScores& block, float scale) {
    const int first = block.begin / kLanes * kLanes;
    Vector tops = splat(top);
    for (int i = first; i < block.end; i += kLanes) {
      Vector scaled = hn::Mul(load(block.scores + i), splat(scale));
      if (block.bias != nullptr) scaled = hn::Add(scaled, load(block.bias + i));
      if (i < block.begin) scaled = hn::IfThenElse(hn::FirstN(Tag(), block.begin - i), splat(-kInfinity), scaled);
      if (i + kLanes > block.end) scaled = hn::IfThenElse(hn::FirstN(Tag(), block.end - i), scaled, splat(-kInfinity));
      tops = hn::Max(tops, scaled);
      store(scaled, block.scores + i);
    }
    tops = hn::MaxOfLanes(Tag(), tops);
    Vector sum = splat(0);
    for (int i = first; i < block.end; i += kLanes) {
      const Vector weights = exp_nonpositive(hn::Sub(load(block.scores + i), tops));
      sum = hn::Add(sum, weights);
      store(weights, block.scores + i);
    }
    const float shrink = hn::GetLane(exp_nonpositive(hn::Sub(splat(top), tops)));
    top = hn::GetLane(tops);
    total = total * shrink + sum_of(sum);
    return shrink;
  }
};

HWY_INLINE void scale_row(float* row, int width, float factor) {
  for (int i = 0; i < width; i += kLanes) store(hn::Mul(load(row + i), splat(factor)), row + i);
}

struct QueryRange {
  int first;
  int end;
};

/// The queries that see any of the `count` keys from `position` on.
HWY_INLINE QueryRange queries_that_see(const AttentionTask& task, int position, int count) {
  const auto index = [&](auto sight) { return static_cast<int>(sight - task.sights.begin()); };
  return {index(std::ranges::upper_bound(task.sights, position, {}, &Sight::end)),
          index(std::ranges::lower_bound(task.sights, position + count, {}, &Sight::begin))};
}

/// The page that holds `position`, or else the last one.
HWY_INLINE int page_at(const AttentionTask& task, int position) {
  return task.pages[std::min(position, task.sights.back().end - 1) / kPageTokens];
}

/// A latent is laid out as values are, so here its tokens are the product's rows, and a lane holds a query.
void score_latents(const AttentionTask& task, int position, QueryRange queries, MatrixView scores) {
  constexpr int kLanesOfQueries = round_up(kAttentionRows, kPanelWidth);
  HWY_ALIGN_MAX std::array<float, std::size_t{kPageTokens} * kLanesOfQueries> transposed;
  const MatrixView by_token{transposed.data(), kLanesOfQueries};
  const int size = task.cache.head_size;
  const int tokens = std::min(kPageTokens, task.sights[queries.end - 1].end - position);
  for (std::ptrdiff_t first = 0; first < size; first += kPanelWidth) {
    multiply<F32Panel>({.input = {task.cache.values(page_at(task, position)) + first * kPageTokens, kPanelWidth},
                        .rows = tokens,
                        .depth = std::min<int>(kPanelWidth, size - static_cast<int>(first)),
                        .weights = task.queries.data + first * kPanelWidth,
                        .panel_stride = std::ptrdiff_t{size} * kPanelWidth,
                        .panels = ceil_div(queries.end, kPanelWidth),
                        .sums = by_token,
                        .add = first > 0,
                        .upcoming = task.cache.values(page_at(task, position + kPageTokens)) + first * kPageTokens});
  }
  for (int query = queries.first; query < queries.end; ++query) {
    for (int token = 0; token < tokens; ++token) scores.row(query)[token] = by_token.row(token)[query];
  }
}

/// Scores the page that starts at `position`.
void score_page(const AttentionTask& task, int position, MatrixView scores) {
  const auto [first, end] = queries_that_see(task, position, kPageTokens);
  if (first >= end) return;
  if (task.cache.latent_size > 0) return score_latents(task, position, {first, end}, scores);
  multiply<F32Panel>({.input = task.queries.from_row(first),
                      .rows = end - first,
                      .depth = task.cache.head_size,
                      .weights = task.cache.keys(page_at(task, position)),
                      .panel_stride = std::ptrdiff_t{task.cache.head_size} * kPanelWidth,
                      .panels = ceil_div(std::min(kPageTokens, task.sights[end - 1].end - position), kPanelWidth),
                      .sums = scores.from_row(first),
                      .add = false,
                      .upcoming = task.cache.values(page_at(task, position))});
}

/// Adds the weighted values of the page that starts at `position`. A query never touches a value that it may not see,
/// since a weight of zero would not cancel a NaN.
void add_page_values(const AttentionTask& task, int position, MatrixView weights) {
  // A beginning of -1 stands for an earlier page.
  const auto seen_by = [&](int query) {
    const Sight& sight = task.sights[query];
    return std::pair(std::max(sight.begin - position, -1), std::min(sight.end - position, kPageTokens));
  };
  const QueryRange queries = queries_that_see(task, position, kPageTokens);
  for (int first = queries.first; first < queries.end;) {
    const auto seen = seen_by(first);
    int end = first + 1;
    while (end < queries.end && seen_by(end) == seen) ++end;
    const int skipped = std::max(seen.first, 0);
    multiply<F32Panel>({.input = {weights.row(first) + skipped, weights.stride},
                        .rows = end - first,
                        .depth = seen.second - skipped,
                        .weights = task.cache.values(page_at(task, position)) + std::ptrdiff_t{skipped} * kPanelWidth,
                        .panel_stride = std::ptrdiff_t{kPageTokens} * kPanelWidth,
                        .panels = ceil_div(task.cache.value_size(), kPanelWidth),
                        .sums = task.output.from_row(first),
                        .add = seen.first < 0,
                        .upcoming = task.cache.keys(page_at(task, position + kKeyBlock))});
    first = end;
  }
}

/// softmax(Q K^T) V with an online softmax, for up to kAttentionRows queries that share a KV head.
///
/// One thread runs a task. For each block of kKeyBlock keys it computes the scores, updates each query's softmax, and
/// adds the weighted values. Both products are multiply(): a lane holds one key in the first, and one column of the
/// head in the second. Reading the KV cache from memory is the limit for the few queries of decode, and multiply-adds
/// are in prefill.
void attend(const AttentionTask& task) {
  const int value_size = task.cache.value_size();
  HWY_ALIGN_MAX std::array<float, std::size_t{kAttentionRows} * kKeyBlock> scores;
  const auto scores_from = [&](int key) { return MatrixView{scores.data() + key, kKeyBlock}; };
  std::array<OnlineSoftmax, kAttentionRows> softmax;

  const int last_end = task.sights.back().end;
  for (int start = task.sights.front().begin / kKeyBlock * kKeyBlock; start < last_end; start += kKeyBlock) {
    const int keys = std::min(kKeyBlock, last_end - start);
    for (int key = 0; key < keys; key += kPageTokens) score_page(task, start + key, scores_from(key));
    const QueryRange queries = queries_that_see(task, start, kKeyBlock);
    for (int row = queries.first; row < queries.end; ++row) {
      const Sight& sight = task.sights[row];
      const int distance = std::clamp(start - sight.position, -task.reach - kKeyBlock, task.reach);
      const BlockScores block{.scores = scores_from(0).row(row),
                              .begin = std::max(sight.begin - start, 0),
                              .end = std::min(sight.end - start, kKeyBlock),
                              .bias = sight.bias == nullptr ? nullptr : sight.bias + distance};
      const float shrink = softmax[row].absorb(block, task.scale);
      if (sight.begin < start && shrink != 1) scale_row(task.output.row(row), value_size, shrink);
    }
    for (int key = 0; key < keys; key += kPageTokens) add_page_values(task, start + key, scores_from(key));
  }
  for (int row = 0; row < std::ssize(task.sights); ++row) {
    const float sink_weight = std::exp(task.sights[row].sink - softmax[row].top);
    scale_row(task.output.row(row), value_size, 1 / (softmax[row].total + sink_weight));
  }
}

}  // namespace unspool::cpu::HWY_NAMESPACE
