#include "backend/pipeline/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>
#include <utility>

#include "backend/checks.h"
#include "backend/pipeline/cache_mapping.h"
#include "backend/pipeline/micro_batches.h"
#include "backend/slot_memory.h"
#include "base/fail.h"
#include "program/parts.h"

namespace unspool {
namespace {

Capacity joint_capacity(std::span<const PipelinePart> parts) {
  Capacity joint = parts.back().backend->capacity();
  joint.steps_in_flight = 1;
  joint.takes_late_masks = false;
  for (const PipelinePart& part : parts)
    joint.page_tokens = std::max(joint.page_tokens, part.backend->capacity().page_tokens);
  joint.window_pages = 0;
  for (const PipelinePart& part : parts) {
    const Capacity& own = part.backend->capacity();
    const int pieces = joint.page_tokens / own.page_tokens;
    joint.pages = std::min(joint.pages, own.pages / pieces);
    joint.step_tokens = std::min(joint.step_tokens, own.step_tokens);
    joint.window = std::max(joint.window, own.window);
    joint.window_pages = std::max(joint.window_pages, own.window_pages / pieces);
    joint.states = std::max(joint.states, own.states);
    joint.streams_weights = joint.streams_weights || own.streams_weights;
  }
  return joint;
}

BackendInfo joint_info(std::span<const PipelinePart> parts) {
  const BackendInfo& last = parts.back().backend->info();
  BackendInfo joint{.tier = last.tier, .dtype = last.dtype};
  std::vector<std::string> devices;
  std::vector<std::string> details;
  const auto describe = [&](const BackendInfo& info) {
    devices.push_back(info.device);
    details.push_back(info.detail);
    if (info.tier != last.tier) details.back() += ", " + info.tier;
    if (info.dtype != last.dtype) details.back() += fmt::format(", {}", name_of(info.dtype));
  };
  const BackendInfo& first = parts.front().backend->info();
  const bool starts_on_host = first.device == "cpu" && last.device != "cpu";
  for (const PipelinePart& part : parts.subspan(starts_on_host ? 1 : 0)) {
    const BackendInfo& info = part.backend->info();
    describe(info);
    joint.weight_bytes += info.weight_bytes;
    joint.workspace_bytes += info.workspace_bytes;
    joint.cache_bytes += info.cache_bytes;
    joint.host_bytes += info.host_bytes;
  }
  if (starts_on_host) {
    describe(first);
    joint.host_bytes += first.weight_bytes + first.workspace_bytes + first.cache_bytes;
  }
  joint.device = fmt::format("{}", fmt::join(devices, ","));
  joint.detail = fmt::format("{}", fmt::join(details, "; "));
  return joint;
}

class Pipeline final : public Backend {
 public:
  Pipeline(std::vector<PipelinePart> parts, const StepLimits& limits, int least_rows)
      : parts_(std::move(parts)),
        limits_(limits),
        least_rows_(least_rows),
        capacity_(joint_capacity(parts_)),
        info_(joint_info(parts_)),
        slots_(capacity_),
        exports_(parts_.size() - 1) {}

  const Capacity& capacity() const override { return capacity_; }
  const BackendInfo& info() const override { return info_; }

  // In each wave, every part takes the batch that the one before it took in the last. Later parts start first: they
  // must read their inputs before those are overwritten, and the first part may be the CPU, which does not return
  // early.
  void submit(const Step& step) override {
    if (choices_) fail("a step was submitted before the last one was collected");
    check_step(step, capacity_, limits_);
    const Step& plain = slots_.resolve(step);
    const std::vector<MicroBatch> batches = cut_into_micro_batches(step, least_rows_);
    const auto batch_count = static_cast<int>(batches.size());
    const int last = static_cast<int>(parts_.size()) - 1;
    std::vector<Choice> choices;
    for (int wave = 0; wave < batch_count + last; ++wave) {
      const int first_busy = std::max(0, wave + 1 - batch_count);
      const int last_busy = std::min(wave, last);
      for (int part = last_busy; part >= first_busy; --part) start(part, plain, batches[wave - part]);
      for (int part = first_busy; part <= last_busy; ++part) {
        std::ranges::move(parts_[part].backend->collect(), std::back_inserter(choices));
      }
    }
    slots_.note(step, choices);
    choices_ = std::move(choices);
  }

  std::vector<Choice> collect() override {
    if (!choices_) fail("there is no step to collect");
    std::vector<Choice> choices = std::move(*choices_);
    choices_.reset();
    return choices;
  }

 private:
  /// The step already has each beam's token, pages and copies, so the last part need only rank the candidates.
  void keep_beams_seated(Step& step) const {
    for (BeamStep& search : step.searches) {
      search.beams.resize(search.is_first ? 0 : search.width());
      for (int beam = 0; beam < std::ssize(search.beams); ++beam) {
        search.beams[beam] = {beam, step.spans[search.first_span + beam].tokens.front(),
                              slots_.score_in(search.slots[beam])};
      }
    }
  }

  /// Only the last part samples.
  void start(std::size_t index, const Step& whole, const MicroBatch& batch) {
    const PipelinePart& part = parts_[index];
    const std::size_t width = part.export_width;
    Step step = step_of(whole, batch);
    if (index > 0) step.inputs = exports_[index - 1];
    if (index < exports_.size()) {
      step.searches.clear();
      for (Span& span : step.spans) span.picks.clear();
      exports_[index].resize(batch.rows * width);
      step.outputs = exports_[index];
    } else {
      keep_beams_seated(step);
      if (!whole.outputs.empty()) step.outputs = whole.outputs.subspan(batch.first_row * width, batch.rows * width);
    }
    fit_to_cache(capacity_, part.backend->capacity(), step);
    part.backend->submit(step);
  }

  std::vector<PipelinePart> parts_;
  StepLimits limits_;
  int least_rows_;
  Capacity capacity_;
  BackendInfo info_;
  SlotMemory slots_;
  /// What each part but the last made of its latest batch.
  std::vector<std::vector<float>> exports_;
  std::optional<std::vector<Choice>> choices_;
};

}  // namespace

std::unique_ptr<Backend> make_pipeline(const Program& whole, const BackendOptions& options,
                                       std::vector<PipelinePart> parts, int least_rows) {
  return std::make_unique<Pipeline>(std::move(parts), step_limits(whole, options), least_rows);
}

// Each batch reads all weights again. An expert meets only a share of its tokens, and one in host memory is fetched.
int least_micro_batch_rows(const Program& whole) {
  return has_host_experts(whole) ? std::numeric_limits<int>::max() : count_expert_layers(whole) > 0 ? 1024 : 256;
}

KvCacheSize common_cache_size(std::span<const KvCacheSize> sizes) {
  KvCacheSize common;
  for (const KvCacheSize& size : sizes) {
    for (int KvCacheSize::*count : {&KvCacheSize::pages, &KvCacheSize::window_pages, &KvCacheSize::states}) {
      if (size.*count > 0 && (common.*count == 0 || size.*count < common.*count)) common.*count = size.*count;
    }
  }
  return common;
}

}  // namespace unspool
