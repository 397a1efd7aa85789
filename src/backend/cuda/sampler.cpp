#include "backend/cuda/sampler.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cuda/kernels/types.h"
#include "base/arithmetic.h"

namespace unspool::cuda {
namespace {

namespace sampling = gpu::sampling;

static_assert(sampling::kPageTokens == kPageTokens && sampling::kMaxAlternatives == kMaxAlternatives);
static_assert(gpu::kMaxBeamWidth == kMaxBeams && gpu::kMaxBeamEndTokens == kMaxEndTokens);

template <class T>
constexpr int kWordsIn = sizeof(T) / sizeof(int);

template <class T>
sampling::WordRange append_words(std::vector<int>& words, const T* items, std::size_t count) {
  const sampling::WordRange range{static_cast<int>(words.size()), static_cast<int>(count) * kWordsIn<T>};
  words.resize(words.size() + range.count);
  if (count > 0) std::memcpy(words.data() + range.first, items, count * sizeof(T));
  return range;
}

template <class T>
sampling::WordRange append_words(std::vector<int>& words, const std::vector<T>& items) {
  return append_words(words, items.data(), items.size());
}

int word_bucket(int words) {
  if (words == 0) return 0;
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(words, 64))));
  return power <= 1 << 16 ? power : round_up(words, power / 8);
}

}  // namespace

SamplerShape SamplerShape::largest(int picks, int vocabulary) {
  const int rules = kMaxBiases * kWordsIn<TokenBias> + kMaxBadWordTokens + kMaxEndTokens;
  const int search = kWordsIn<sampling::Search> + kMaxBeams + kMaxEndTokens;
  return {picks, word_bucket(picks * (rules + search + ceil_div(vocabulary, 32))), true, true, true, true, true};
}

std::size_t SamplerShape::bytes() const {
  return picks * sizeof(sampling::Row) + round_up<std::size_t>(words * sizeof(int), 16);
}

bool reads_history(const Pick& pick) {
  const SamplingParams& params = pick.sampling;
  // Without a token that resets it, the decay needs only the history's length.
  const bool resets = params.top_p_decay != 1 && params.top_p_reset != sampling::kNone;
  if (params.penalises() || params.no_repeat_ngram_size > 0 || resets) return true;
  return pick.rules && std::ranges::any_of(pick.rules->bad_words, [](const auto& word) { return word.size() > 1; });
}

SamplerInput::SamplerInput(int choosable) : choosable_(choosable) {}

template <class Append>
sampling::WordRange SamplerInput::shared_words(const void* object, Append append) {
  if (object != last_shared_.first) {
    const auto [entry, is_new] = shared_.try_emplace(object);
    if (is_new) entry->second = append();
    last_shared_ = *entry;
  }
  return last_shared_.second;
}

/// The biases come first, then the bad words, and then the end tokens as words of one token.
sampling::WordRange SamplerInput::append_rules(const Rules& rules) {
  const int first = append_words(words_, rules.biases).first;
  for (const std::vector<TokenId>& word : rules.bad_words) {
    append_words(words_, word);
    words_.back() = ~words_.back();
  }
  for (const TokenId token : rules.end_tokens) words_.push_back(~token);
  return {first, static_cast<int>(words_.size()) - first};
}

void SamplerInput::add_pick(const Pick& pick, const Place& place) {
  sampling::Row row{.task = sampling::Task::kGreedy,
                    .alternatives = std::min(pick.alternatives, choosable_),
                    .forced = pick.forced.value_or(sampling::kNone),
                    .slot = pick.slot.value_or(sampling::kNone),
                    .result = place.result,
                    .pages = place.page_list,
                    .history_length = place.history_length};
  if (pick.forced) return rows_.push_back(row);

  if (pick.rules) {
    const Rules& rules = *pick.rules;
    const sampling::WordRange words = shared_words(&rules, [&] { return append_rules(rules); });
    const int allowed_ends = place.history_length < rules.min_length ? 0 : static_cast<int>(rules.end_tokens.size());
    row.biases = {words.first, static_cast<int>(rules.biases.size()) * kWordsIn<TokenBias>};
    row.banned_words = {words.first + row.biases.count, words.count - row.biases.count - allowed_ends};
  }
  if (place.late_mask != sampling::kNone && (pick.allowed || pick.allowed_later)) {
    row.mask = place.late_mask;
    has_late_masks_ = true;
  } else if (pick.allowed) {
    row.mask = shared_words(pick.allowed.get(), [&] { return append_words(words_, *pick.allowed); }).first;
  }
  row.params = pick.sampling;
  if (row.params.top_k >= choosable_) row.params.top_k = 0;
  if (row.params.temperature > 0) row.task = sampling::Task::kDraw;
  rows_.push_back(row);
}

void SamplerInput::add_search(const BeamStep& search) {
  const sampling::Search packed{.first_row = static_cast<int>(rows_.size()) - search.spans(),
                                .width = search.width(),
                                .is_first = search.is_first ? 1 : 0,
                                .renormalize = search.renormalize ? 1 : 0,
                                .diversity_rate = search.diversity_rate,
                                .slots = append_words(words_, search.slots).first,
                                .end_tokens = append_words(words_, search.end_tokens)};
  const int first_word = append_words(words_, &packed, 1).first;
  for (auto row = rows_.begin() + packed.first_row; row != rows_.end(); ++row) {
    row->task = sampling::Task::kBeam;
    row->search = first_word;
  }
}

void SamplerInput::fill_buckets(int picks) {
  rows_.resize(picks);
  words_.resize(word_bucket(static_cast<int>(words_.size())));
}

SamplerShape SamplerInput::shape() const {
  SamplerShape shape{static_cast<int>(rows_.size()), static_cast<int>(words_.size())};
  shape.late_masks = has_late_masks_;
  for (const sampling::Row& row : rows_) {
    shape.summary |= row.needs_summary();
    shape.histogram |= row.filters();
    shape.draw |= row.task == sampling::Task::kDraw;
    shape.alternatives |= row.alternatives > 0;
    shape.beams |= row.task == sampling::Task::kBeam;
  }
  return shape;
}

void SamplerInput::write(char* to) const {
  const std::size_t row_bytes = rows_.size() * sizeof(sampling::Row);
  if (!rows_.empty()) std::memcpy(to, rows_.data(), row_bytes);
  if (!words_.empty()) std::memcpy(to + row_bytes, words_.data(), words_.size() * sizeof(int));
}

void Sampler::carve(gpu::Carver& carver, int picks, int vocabulary, int choosable) {
  vocabulary_ = vocabulary;
  choosable_ = choosable;
  scratch_ = sampling::Scratch::carve(carver, {.rows = picks,
                                               .vocabulary = vocabulary,
                                               .children = sampling::kMaxChildren,
                                               .filters = true,
                                               .alternatives = true,
                                               .draws_with_rules = true});
}

void Sampler::allocate_results(int results) {
  const auto place = [&](gpu::Carver carver) {
    const auto count = static_cast<std::size_t>(results);
    results_ = {.tokens = carver.take<int>(count),
                .logprobs = carver.take<float>(count),
                .alternatives = carver.take<sampling::Alternative>(count * kMaxAlternatives),
                .candidates = carver.take<gpu::BeamCandidate>(count * 2 * kMaxBeams),
                .candidate_stride = 2 * kMaxBeams};
    return carver.bytes();
  };
  result_memory_ = gpu::Buffer::on_host(place({}));
  place(gpu::Carver(result_memory_));
}

void Sampler::enqueue(const gpu::Queue& queue, const SamplerShape& shape, const Operands& operands) const {
  const auto* words = reinterpret_cast<const int*>(operands.input + shape.picks * sizeof(sampling::Row));
  const SlotState& slots = operands.slots;
  sampling::enqueue(queue, {shape.summary, shape.histogram, shape.draw, shape.alternatives, shape.beams},
                    {.logits = {operands.logits, {shape.picks, vocabulary_, padded(vocabulary_)}},
                     .choosable = choosable_,
                     .rows = reinterpret_cast<const sampling::Row*>(operands.input),
                     .words = words,
                     .masks = shape.late_masks ? operands.late_masks : reinterpret_cast<const std::uint32_t*>(words),
                     .history = {operands.cached_tokens, operands.pages},
                     .slots = {slots.tokens, slots.parents, slots.scores, slots.scores},
                     .results = results_,
                     .scratch = scratch_});
}

Choice Sampler::choice(int result, int alternatives, int search_width) const {
  const int token = results_.tokens[result];
  Choice choice{.finite = token != gpu::kNotFinite,
                .token = std::max(token, 0),
                .logprob = results_.logprobs[result],
                .blocked = token == gpu::kNoTokenLeft};
  if (choice.finite && token != gpu::kNoBeam) {
    const sampling::Alternative* listed = results_.alternatives + result * kMaxAlternatives;
    for (int i = 0; i < std::min(alternatives, choosable_); ++i) {
      choice.alternatives.push_back({listed[i].token, listed[i].logprob});
    }
  }
  const gpu::BeamCandidate* ranked = results_.candidates + result * results_.candidate_stride;
  choice.candidates.reserve(2 * search_width);
  for (int i = 0; i < 2 * search_width && ranked[i].token >= 0; ++i) {
    choice.candidates.push_back({ranked[i].parent, ranked[i].token, ranked[i].score, ranked[i].logprob});
  }
  return choice;
}

}  // namespace unspool::cuda
