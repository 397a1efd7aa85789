#include "backend/cuda/pass_builder.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/arithmetic.h"

namespace unspool::cuda {
namespace {

int count_of(const auto& items) { return static_cast<int>(items.size()); }
int splits_for(int keys) { return ceil_div(keys, KeySplit::kKeys); }
/// At most so many of the splits of `keys` keys reach into a window.
int splits_in_window(int window, int keys) { return std::min(splits_for(window) + 1, splits_for(keys)); }

/// The pages of one kind of keys, as a token reads them.
struct PageTable {
  int operator[](int index) const { return index < first_live ? blank : pages[index]; }

  std::span<const int> pages;
  /// The kernels mask the keys behind a window, but may still load them. They then load this page of zeros.
  int first_live = 0;
  int blank = 0;
};

/// Returns where the pages of the first `tokens` start in the pass's list.
int list_pages(Pass& pass, const PageTable& table, int tokens) {
  const int start = count_of(pass.pages);
  pass.pages.insert(pass.pages.end(), table.first_live, table.blank);
  pass.pages.insert(pass.pages.end(), table.pages.begin() + table.first_live,
                    table.pages.begin() + ceil_div(tokens, kPageTokens));
  return start;
}

/// `all` is a tile of any number of rows.
void add_tiles(std::vector<QueryTile>& tiles, const QueryTile& all, bool causal) {
  for (int offset = 0; offset < all.rows; offset += QueryTile::kMaxRows) {
    const int rows = std::min(QueryTile::kMaxRows, all.rows - offset);
    const int position = all.first_position + offset;
    tiles.push_back({all.first_row + offset, rows, position, all.page_list, causal ? position + rows : all.keys});
  }
}

class PassBuilder {
 public:
  PassBuilder(const Step& step, const PassLimits& limits, int first_result, int late_mask_words)
      : step_(step), limits_(limits), first_result_(first_result), late_mask_words_(late_mask_words) {
    int rows = 0;
    for (const Span& span : step.spans) first_rows_.push_back(std::exchange(rows, rows + count_of(span.tokens)));
  }

  std::vector<Pass> build() && {
    if (!step_.sources.empty()) add_sources();
    add_spans(Phase::kDecode);
    add_spans(Phase::kPrefill);
    for (Pass& pass : passes_) {
      if (pass.kind == PassKind::kDecode && limits_.has_graphs) fill_buckets(pass);
      if (pass.kind == PassKind::kSource) continue;
      for (Pass::Attention& work : pass.attention) bound_pages(work);
      // The longest tiles start first, so that the short ones fill the gaps at the end.
      for (const Keys keys : {kFull, kWindow}) {
        std::ranges::sort(pass.attention[keys].tiles, std::greater{}, &QueryTile::keys);
      }
    }
    return std::move(passes_);
  }

 private:
  bool has_window() const { return limits_.capacity.window > 0; }

  PageTable window_table(const Span& span, int position) const {
    return {span.window_pages, limits_.capacity.first_window_page(position), limits_.capacity.window_pages};
  }

  void add_spans(Phase phase) {
    std::vector<const BeamStep*> search_of(step_.spans.size());
    for (const BeamStep& search : step_.searches) search_of[search.first_span] = &search;
    int result = first_result_;
    for (std::size_t i = 0; i < step_.spans.size();) {
      const Span& span = step_.spans[i];
      const BeamStep* search = search_of[i];
      result_ = result;
      const std::size_t end = i + (search != nullptr ? search->spans() : 1);
      for (; i < end; ++i) result += count_of(step_.spans[i].picks);
      if (span.phase != phase) continue;
      if (search != nullptr && !search->is_first) {
        add_beams(*search);
      } else if (phase == Phase::kPrefill) {
        add_prefill(span, search);
      } else {
        add_decode(span, search);
      }
    }
  }

  /// The last pass, which may have rows of decode, or a new one where that has no room for so many more chunks.
  Pass& prefill_pass(int chunks) {
    if (passes_.empty() || passes_.back().kind == PassKind::kSource ||
        (limits_.largest.chunks > 0 && count_of(passes_.back().chunks) + chunks > limits_.largest.chunks)) {
      passes_.emplace_back(PassKind::kPrefill, limits_.choosable_tokens);
    }
    passes_.back().kind = PassKind::kPrefill;
    return passes_.back();
  }

  /// A span's tokens in one pass are one run.
  void add_recurrent_row(Pass& pass, const Span& span, int offset) const {
    const int position = span.position + offset;
    const bool starts_run = offset == 0 || pass.rows.empty();
    if (starts_run) {
      pass.runs.push_back({count_of(pass.rows), 0});
    } else {
      pass.recurrent_rows.back().ends_run = 0;
    }
    if (pass.kind == PassKind::kPrefill && limits_.largest.chunks > 0) {
      if (starts_run || position % kChunkTokens == 0) pass.chunks.push_back({count_of(pass.rows), 0});
      ++pass.chunks.back().rows;
    }
    const auto snapshot = std::ranges::lower_bound(span.snapshots, offset, {}, &Snapshot::offset);
    pass.recurrent_rows.push_back(
        {.state = span.state,
         .position = position,
         .offset = pass.runs.back().rows++,
         .snapshot = snapshot != span.snapshots.end() && snapshot->offset == offset ? snapshot->state : -1,
         .chunk = count_of(pass.chunks) - 1,
         .ends_run = 1});
  }

  void add_inputs(Pass& pass, const Span& span, int offset) const {
    const int position = span.position + offset;
    const int slot = offset == 0 ? span.first_token_slot.value_or(-1) : -1;
    RowInput row{span.tokens[offset], slot, position, span.pages[position / kPageTokens], span.is_long ? 1 : 0};
    if (limits_.capacity.states > 0) add_recurrent_row(pass, span, offset);
    pass.rows.push_back(row);
    pass.step_rows.push_back(first_rows_[&span - step_.spans.data()] + offset);
    if (!has_window()) return;
    row.page = span.window_pages[position / kPageTokens];
    pass.window_rows.push_back(row);
  }

  void add_sources() {
    Pass& pass = passes_.emplace_back(PassKind::kSource, limits_.choosable_tokens);
    for (const Source& source : step_.sources) {
      const int tokens = count_of(source.tokens);
      add_tiles(pass.attention[kFull].tiles,
                {count_of(pass.rows), tokens, 0, list_pages(pass, {source.pages}, tokens), tokens},
                /*causal=*/false);
      for (int i = 0; i < tokens; ++i) pass.rows.push_back({source.tokens[i], -1, i, source.pages[i / kPageTokens]});
    }
  }

  void add_prefill(const Span& span, const BeamStep* search) {
    const int tokens = count_of(span.tokens);
    Pass& pass = prefill_pass(ceil_div(span.position % kChunkTokens + tokens, kChunkTokens));
    const int first_row = count_of(pass.rows);
    const int page_list = list_pages(pass, {span.pages}, span.position + tokens);
    add_tiles(pass.attention[kFull].tiles, {first_row, tokens, span.position, page_list}, /*causal=*/true);
    if (has_window()) {
      const int window_list = list_pages(pass, window_table(span, span.position), span.position + tokens);
      add_tiles(pass.attention[kWindow].tiles, {first_row, tokens, span.position, window_list}, /*causal=*/true);
    }
    if (span.source_length > 0) {
      const int source_list = list_pages(pass, {span.source_pages}, span.source_length);
      add_tiles(pass.attention[kCross].tiles, {first_row, tokens, 0, source_list, span.source_length},
                /*causal=*/false);
    }
    for (int offset = 0; offset < tokens; ++offset) add_inputs(pass, span, offset);
    for (const Pick& pick : span.picks) {
      add_pick(pass, first_row + pick.offset, pick, {result_++, page_list, span.position + pick.offset + 1});
    }
    if (search != nullptr) pass.sampler.add_search(*search);
  }

  void add_decode(const Span& span, const BeamStep* search) {
    const int tokens = count_of(span.tokens);
    int page_list = -1;
    for (int offset = 0; offset < tokens; ++offset) {
      Pass& pass = decode_pass(1, span.position + offset + 1, span.source_length);
      if (pass.rows.empty()) page_list = -1;
      const int row = add_row(pass, span, offset);
      for (int i = 0; i < count_of(span.picks); ++i) {
        const Pick& pick = span.picks[i];
        if (pick.offset != offset) continue;
        if (page_list < 0 && reads_history(pick)) page_list = list_pages(pass, {span.pages}, span.position + tokens);
        add_pick(pass, row, pick, {result_ + i, page_list, span.position + offset + 1});
      }
    }
    result_ += count_of(span.picks);
    if (search != nullptr) passes_.back().sampler.add_search(*search);
  }

  void add_beams(const BeamStep& search) {
    const std::span spans(&step_.spans[search.first_span], search.width());
    const int position = spans.front().position;
    Pass& pass = decode_pass(search.width(), position + 1, spans.front().source_length);
    for (int index = 0; index < search.width(); ++index) {
      const Span& span = spans[index];
      const int row = add_row(pass, span, 0);
      pass.rows.back().token_slot = search.slots[index];
      const int page_list = reads_history(span.picks.front()) ? list_pages(pass, {span.pages}, position + 1) : -1;
      add_pick(pass, row, span.picks.front(), {result_++, page_list, position + 1});
      const BeamCandidate given = search.beams.empty() ? BeamCandidate{.parent = -1} : search.beams[index];
      const auto beam_in = [&](Keys keys, const PageTable& table, int list) {
        return BeamInput{.slot = search.slots[index],
                         .index = index,
                         .parent = given.parent,
                         .token = given.token,
                         .score = given.score,
                         .position = position,
                         .first_inherited = std::max(search.shared_pages, table.first_live),
                         .page = table[position / kPageTokens],
                         .previous_page = table[std::max(position - 1, 0) / kPageTokens],
                         .first_split = count_of(pass.attention[keys].splits) - splits_for(position + 1),
                         .page_list = list,
                         .state = span.state};
      };
      pass.beams.push_back(beam_in(kFull, {span.pages}, page_list));
      if (has_window()) pass.window_beams.push_back(beam_in(kWindow, window_table(span, position), -1));
    }
    pass.sampler.add_search(search);
  }

  /// The last pass, or a new one where that has no room for so many rows with so many keys each.
  Pass& decode_pass(int rows, int keys, int source_keys) {
    const auto fits = [&](Keys kind, int each) {
      // A row that does not fit in the rest of a launch leaves that empty, so it may take twice its own.
      return count_of(passes_.back().attention[kind].splits) + rows * std::max(2 * each - 1, 0) <=
             limits_.largest.attention[kind].splits;
    };
    const int window_splits = has_window() ? splits_in_window(limits_.capacity.window, keys) : 0;
    if (passes_.empty() || passes_.back().kind != PassKind::kDecode || !fits(kFull, splits_for(keys)) ||
        !fits(kWindow, window_splits) || !fits(kCross, splits_for(source_keys))) {
      passes_.emplace_back(PassKind::kDecode, limits_.choosable_tokens);
    }
    return passes_.back();
  }

  int add_row(Pass& pass, const Span& span, int offset) {
    const int row = count_of(pass.rows);
    const int position = span.position + offset;
    add_inputs(pass, span, offset);
    pass.decode_rows = row + 1;
    pass.decode_runs = count_of(pass.runs);
    const KeySplit own{.row = row, .rows = 1, .query = position, .keys = position + 1, .old_keys = span.position};
    if (limits_.has_full_layers) add_splits(pass.attention[kFull], own, {span.pages});
    if (has_window()) add_splits(pass.attention[kWindow], own, window_table(span, position));
    const int source = span.source_length;
    if (source == 0) return row;

    // A page belongs to one source, so the first tells whether two are the same.
    std::vector<KeySplit>& splits = pass.attention[kCross].splits;
    const std::span last = std::span(splits).last(splits.empty() ? 0 : splits.back().count);
    if (!last.empty() && last.front().pages[0] == span.source_pages[0] && last.front().rows < limits_.rows_in_split) {
      for (KeySplit& split : last) ++split.rows;
    } else {
      add_splits(pass.attention[kCross], {.row = row, .rows = 1, .keys = source, .old_keys = source},
                 {span.source_pages});
    }
    return row;
  }

  /// `all` is a split of any number of keys. Splits that lie wholly behind the window are left out.
  void add_splits(Pass::Attention& work, const KeySplit& all, const PageTable& table) const {
    const int count = splits_for(all.keys);
    const int first_live = table.first_live / KeySplit::kPages;
    if (count_of(work.splits) % limits_.launch_splits + count - first_live > limits_.launch_splits) {
      work.splits.resize(round_up(count_of(work.splits), limits_.launch_splits));
    }
    for (int index = first_live; index < count; ++index) {
      const int first = index * KeySplit::kKeys;
      const int keys = std::min(KeySplit::kKeys, all.keys - first);
      KeySplit split{all.row, all.rows, all.query - first, keys, all.old_keys - first, index, count, {}};
      for (int i = 0; i < ceil_div(keys, kPageTokens); ++i) split.pages[i] = table[first / kPageTokens + i];
      work.splits.push_back(split);
    }
    work.most_pages = std::max(work.most_pages, ceil_div(all.keys, kPageTokens));
  }

  void add_pick(Pass& pass, int row, const Pick& pick, SamplerInput::Place place) const {
    if (late_mask_words_ > 0) place.late_mask = place.result * late_mask_words_;
    pass.picked_rows.push_back(row);
    pass.sampler.add_pick(pick, place);
  }

  void fill_buckets(Pass& pass) const {
    pass.rows.resize(bucket(count_of(pass.rows)), {.token_slot = -1, .page = -1});
    if (!pass.beams.empty()) pass.beams.resize(pass.rows.size(), {.slot = -1});
    if (has_window()) {
      pass.window_rows.resize(pass.rows.size(), {.token_slot = -1, .page = -1});
      pass.window_beams.resize(pass.beams.size(), {.slot = -1});
    }
    if (!pass.runs.empty()) {
      pass.recurrent_rows.resize(pass.rows.size(), {.snapshot = -1});
      pass.runs.resize(bucket(count_of(pass.runs)));
    }
    pass.picked_rows.resize(bucket(count_of(pass.picked_rows)));
    pass.sampler.fill_buckets(count_of(pass.picked_rows));
    for (Pass::Attention& work : pass.attention) work.splits.resize(bucket(count_of(work.splits)));
    pass.decode_rows = count_of(pass.rows);
    pass.decode_runs = count_of(pass.runs);
  }

  void bound_pages(Pass::Attention& work) const {
    const int needed = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(work.most_pages, 2))));
    const bool crowded = count_of(work.splits) > limits_.crowd_splits;
    work.most_pages = crowded ? std::min(needed, KeySplit::kPages) : KeySplit::kPages;
  }

  const Step& step_;
  const PassLimits& limits_;
  int first_result_;
  int late_mask_words_;
  /// For each span, how many of the step's tokens come before it.
  std::vector<int> first_rows_;
  /// Of the next pick.
  int result_ = 0;
  std::vector<Pass> passes_;
};

}  // namespace

PassLimits::PassLimits(const PlanFacts& facts, const Capacity& step_capacity, int context, bool tensor_cores)
    : capacity(step_capacity), has_full_layers(facts.has_full_layers), has_graphs(!facts.has_host_experts) {
  constexpr int kLaunchSplits = 1024;
  const int rows = bucket(capacity.step_tokens);
  const int splits_in_row = splits_for(context);
  const auto for_rows = [&](std::int64_t count) { return static_cast<int>(std::min<std::int64_t>(count, 1 << 24)); };
  launch_splits =
      bucket(std::max(splits_in_row, std::min(for_rows(std::int64_t{rows} * splits_in_row), kLaunchSplits)));
  // Every sequence's next token fits in one pass, and so does any search. Only a replay takes more passes.
  const auto counts = [&](int splits_each) {
    const int splits = bucket(std::max(launch_splits, for_rows(std::int64_t{capacity.slots} * 2 * splits_each)));
    return AttentionCounts{.splits = splits, .tiles = rows};
  };
  const bool has_window = capacity.window > 0;
  largest = {
      .rows = rows,
      .beams = rows,
      .attention = {counts(splits_in_row),
                    has_window ? counts(splits_in_window(capacity.window, context)) : AttentionCounts{},
                    facts.has_encoder ? counts(splits_in_row) : AttentionCounts{}},
      .has_window = has_window,
      .runs = facts.groups.has_state ? rows : 0,
      // Each span may start and end inside a chunk. A step with very many of them takes several passes.
      .chunks = facts.groups.has_state && tensor_cores ? rows / kChunkTokens + 2 * std::min(capacity.slots, 32) : 0,
      .sampler = SamplerShape::largest(facts.vocabulary > 0 ? bucket(capacity.step_picks) : 0, facts.vocabulary)};
  pages = std::size_t{facts.has_encoder || has_window ? 2U : 1U} * capacity.slots * ceil_div(context, kPageTokens);
  // Each token of the sources may have a page of its own.
  if (facts.has_encoder) pages = std::max<std::size_t>(pages, capacity.step_tokens);
}

std::vector<Pass> make_passes(const Step& step, const PassLimits& limits, int first_result, int late_mask_words) {
  return PassBuilder(step, limits, first_result, late_mask_words).build();
}

}  // namespace unspool::cuda
