// The public calls. A first kernel turns the caller's settings into the rows of a Job.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "gpu/sampling/block.cuh"
#include "unspool/gpu/noise.h"
#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/sample.h"

namespace unspool::gpu {
namespace sampling {
namespace {

struct Preparation {
  int rows;
  const SampleSettings* settings;
  LogitRules rules;
  /// All but its place. The width is 0 where there are no searches.
  Search search;
  int end_tokens[kMaxBeamEndTokens];
  Row* out_rows;
  int* words;
  int* arrivals;

  /// Job::words begin with the end tokens. Each row then has room for a Search, and a search uses its first row's.
  __host__ __device__ static int first_word(int row) {
    return kMaxBeamEndTokens + row * static_cast<int>(sizeof(Search) / sizeof(int));
  }
  /// The beams' slots follow the last row's words.
  __host__ __device__ int beams() const { return search.width == 0 ? 0 : rows / search.rows() * search.width; }
};

__device__ void set_draw(Row& row, const SampleSettings& settings) {
  if (!(settings.temperature > 0)) return;
  row.task = Task::kDraw;
  SamplingParams& params = row.params;
  params.key = draw_key(settings.seed, 0, settings.offset);
  params.temperature = fminf(settings.temperature, FLT_MAX);
  params.top_k = max(settings.top_k, 0);
  params.top_p = settings.top_p < 1 ? fmaxf(settings.top_p, 0) : 1;
  params.min_p = settings.min_p > 0 ? fminf(settings.min_p, 1) : 0;
}

__device__ void set_penalties(SamplingParams& params, const Penalties& penalties) {
  const auto finite_or = [](float value, float neutral) { return fabsf(value) <= FLT_MAX ? value : neutral; };
  params.repetition_penalty = penalties.repetition_penalty > 0 ? finite_or(penalties.repetition_penalty, 1) : 1;
  params.presence_penalty = finite_or(penalties.presence_penalty, 0);
  params.frequency_penalty = finite_or(penalties.frequency_penalty, 0);
  params.no_repeat_ngram_size = max(penalties.no_repeat_ngram_size, 0);
  params.prompt_length = penalties.prompt_length;
}

/// Writes a Row for each row of logits from the caller's settings, with each value forced into its range.
///
/// Thread i writes row i and zeroes its arrival counters, and for beam search it also lists slot i. Threads share
/// nothing, so the only wait is for the kernel before. The work is tiny, and the launch's latency is the limit.
__global__ void __launch_bounds__(kThreads) prepare_rows(Preparation p) {
  ptx::await_predecessor();
  ptx::release_successor();
  const int index = static_cast<int>(blockIdx.x) * kThreads + thread_index();
  if (index == 0 && p.search.width > 0) {
#pragma unroll
    for (int i = 0; i < kMaxBeamEndTokens; ++i) p.words[i] = p.end_tokens[i];
  }
  if (index < p.beams()) p.words[Preparation::first_word(p.rows) + index] = index;
  if (index >= p.rows) return;

  p.arrivals[2 * index] = p.arrivals[2 * index + 1] = 0;
  Row row;
  row.task = Task::kGreedy;
  row.result = index;
  if (p.settings != nullptr) set_draw(row, p.settings[index]);
  if (p.rules.allowed != nullptr) row.mask = 0;
  if (p.rules.penalties != nullptr && p.rules.history_stride > 0) {
    const Penalties penalties = p.rules.penalties[index];
    set_penalties(row.params, penalties);
    row.history_length = min(max(penalties.history_length, 0), static_cast<int>(p.rules.history_stride));
  }
  if (p.search.width > 0) {
    Search search = p.search;
    search.first_row = index - index % search.rows();
    search.slots = Preparation::first_word(p.rows) + index / search.rows() * search.width;
    *reinterpret_cast<Search*>(p.words + Preparation::first_word(index)) = search;
    row.task = Task::kBeam;
    row.search = Preparation::first_word(search.first_row);
  }
  p.out_rows[index] = row;
}

void require_between(const Call& call, const char* argument, std::int64_t value, std::int64_t least,
                     std::int64_t most) {
  if (value >= least && value <= most) return;
  call.refuse(argument, "must be between " + std::to_string(least) + " and " + std::to_string(most) + ", not " +
                            std::to_string(value));
}

Job checked_job(const Call& call, const Logits& logits, const LogitRules& rules) {
  constexpr std::int64_t kLongest = std::int64_t{1} << 30;
  Job job;
  job.logits = logits;
  LogitShape& shape = job.logits.shape;
  if (shape.row_stride == LogitShape::kPacked) shape.row_stride = shape.vocabulary;
  require_between(call, "rows", shape.rows, 0, 65535);
  require_between(call, "vocabulary", shape.vocabulary, 1, kLongest);
  require_between(call, "row_stride", shape.row_stride, shape.vocabulary, kLongest << 10);
  call.require_memory("logits", logits.values, shape.rows, logits.type == LogitType::kF32 ? 4 : 2);
  if (rules.penalties != nullptr) {
    require_between(call, "history_stride", rules.history_stride, 0, kLongest - 1);
    call.require_array("penalties", rules.penalties, shape.rows);
    call.require_array("history", rules.history, shape.rows * rules.history_stride);
    job.history = {rules.history, nullptr, rules.history_stride};
  }
  if (rules.allowed != nullptr) {
    if (rules.allowed_stride != 0) {
      require_between(call, "allowed_stride", rules.allowed_stride, (shape.vocabulary + 31) / 32, kLongest);
    }
    call.require_array("allowed", rules.allowed, shape.rows);
    job.masks = rules.allowed;
    job.mask_stride = rules.allowed_stride;
  }
  job.choosable = static_cast<int>(shape.vocabulary);
  return job;
}

void run_job(Call& call, Job job, const Needs& needs, Preparation preparation) {
  const int rows = preparation.rows = static_cast<int>(job.logits.shape.rows);
  if (rows == 0) return;
  const bool ready = call.take_scratch([&](Carver& carver) {
    preparation.out_rows = carver.take<Row>(rows);
    preparation.words = carver.take<int>(Preparation::first_word(rows) + preparation.beams());
    job.scratch = Scratch::carve(carver, {rows, job.choosable, preparation.search.children(), needs.histogram, false,
                                          needs.draw && preparation.rules.history_stride > 0});
  });
  if (!ready) return;
  preparation.arrivals = job.scratch.arrivals;
  const unsigned blocks = (std::max(rows, preparation.beams()) + kThreads - 1) / kThreads;
  launch("prepare_rows", prepare_rows, {blocks, kThreads, 0}, call.queue(), preparation);

  job.rows = preparation.out_rows;
  job.words = preparation.words;
  job.rows_are_fresh = true;
  Queue queue = call.queue();
  queue.overlap = queue.limits.code_capability >= 90;
  enqueue(queue, needs, job);
}

}  // namespace
}  // namespace sampling

void sample(const Logits& logits, const SampleSettings* settings, const Sampled& sampled, const LogitRules& rules,
            On on) {
  Call call("sample", on);
  sampling::Job job = sampling::checked_job(call, logits, rules);
  const std::int64_t rows = logits.shape.rows;
  call.require_array("settings", settings, settings != nullptr ? rows : 0);
  call.require_array("tokens", sampled.tokens, rows);
  call.require_array("logprobs", sampled.logprobs, sampled.logprobs != nullptr ? rows : 0);
  job.results.tokens = sampled.tokens;
  job.results.logprobs = sampled.logprobs;

  sampling::Needs needs;
  needs.summary = true;
  // While scratch is measured, any pointer may be null.
  needs.histogram = needs.draw = settings != nullptr || call.measuring();
  sampling::Preparation preparation{};
  preparation.settings = settings;
  preparation.rules = rules;
  sampling::run_job(call, job, needs, preparation);
}

void beam_step(const Logits& logits, const BeamArrays& arrays, const BeamOptions& options, const LogitRules& rules,
               On on) {
  Call call("beam_step", on);
  sampling::Job job = sampling::checked_job(call, logits, rules);
  const std::int64_t rows = logits.shape.rows;
  sampling::require_between(call, "width", options.width, 1, kMaxBeamWidth);
  if (!options.is_first && rows % options.width != 0) {
    call.refuse("rows",
                "must be a multiple of the width " + std::to_string(options.width) + ", not " + std::to_string(rows));
  }
  const auto end_tokens = static_cast<std::int64_t>(options.end_tokens.size());
  if (end_tokens > kMaxBeamEndTokens) {
    call.refuse("end_tokens",
                "must be at most " + std::to_string(kMaxBeamEndTokens) + " tokens, not " + std::to_string(end_tokens));
  }
  for (const std::int32_t token : options.end_tokens) {
    sampling::require_between(call, "end_tokens", token, 0, logits.shape.vocabulary - 1);
  }
  if (!std::isfinite(options.diversity_rate) || options.diversity_rate < 0) {
    call.refuse("diversity_rate", "must be finite and 0 or more, not " + std::to_string(options.diversity_rate));
  }
  call.require_array("scores", arrays.scores, options.is_first ? 0 : rows);
  call.require_array("candidates", arrays.candidates, rows);
  call.require_array("next_tokens", arrays.next_tokens, rows);
  call.require_array("next_parents", arrays.next_parents, rows);
  call.require_array("next_scores", arrays.next_scores, rows);
  call.require_array("row_states", arrays.row_states, arrays.row_states != nullptr ? rows : 0);
  job.slots = {arrays.next_tokens, arrays.next_parents, arrays.next_scores, arrays.scores};
  job.results.tokens = arrays.row_states;
  job.results.candidates = arrays.candidates;
  job.results.candidate_stride = options.is_first ? 2 * options.width : 2;

  sampling::Needs needs;
  needs.summary = rules.penalties != nullptr;
  needs.beams = true;
  sampling::Preparation preparation{};
  preparation.rules = rules;
  preparation.search.width = options.width;
  preparation.search.is_first = options.is_first ? 1 : 0;
  preparation.search.renormalize = options.renormalize ? 1 : 0;
  preparation.search.diversity_rate = options.diversity_rate;
  preparation.search.end_tokens.count = static_cast<int>(end_tokens);
  std::copy(options.end_tokens.begin(), options.end_tokens.end(), preparation.end_tokens);
  sampling::run_job(call, job, needs, preparation);
}

}  // namespace unspool::gpu
