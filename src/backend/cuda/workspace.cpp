#include "backend/cuda/workspace.h"

#include <algorithm>

#include "program/memory_plan.h"
#include "unspool/gpu/ptx/guard.h"

namespace unspool::cuda {
namespace {

std::vector<DeviceValue> carve_values(gpu::Carver& carver, const Plan& plan, const std::vector<Forms>& forms,
                                      const Workspace::Sizes& sizes) {
  const std::size_t count = plan.values.size();
  std::vector<std::size_t> wide_bytes(count);
  std::vector<std::size_t> bytes(count);
  for (std::size_t i = 0; i < count; ++i) {
    const PassShape& largest = sizes.passes.largest;
    const std::size_t rows = plan.values[i].rows == Rows::kPicked ? largest.picked_rows() : largest.rows;
    const std::size_t numbers = rows * padded(plan.values[i].width);
    wide_bytes[i] = forms[i].wide ? numbers * sizeof(float) : 0;
    bytes[i] = wide_bytes[i] + (forms[i].narrow ? numbers * bytes_of(sizes.activations) : 0);
  }
  const MemoryPlan places = plan_memory(plan, bytes);
  char* shared = carver.take<char>(places.bytes);
  std::vector<DeviceValue> values(count);
  for (std::size_t i = 0; shared != nullptr && i < count; ++i) {
    values[i].width = plan.values[i].width;
    if (forms[i].wide) values[i].wide = reinterpret_cast<float*>(shared + places.offsets[i]);
    if (forms[i].narrow) values[i].narrow = shared + places.offsets[i] + wide_bytes[i];
  }
  return values;
}

/// Carves one stage's scratch.
class ScratchCarver {
 public:
  ScratchCarver(const Plan& plan, const Workspace::Sizes& sizes, char* memory)
      : plan_(plan), sizes_(sizes), rows_(sizes.passes.largest.rows), carver_(memory) {}

  template <class Stage>
  void operator()(const Stage& stage) {
    if constexpr (std::is_same_v<Stage, fused::SelfAttention>) {
      if (stage.head_norms)
        scratch.raw_heads = carver_.take<float>(rows_ * padded(static_cast<int>(stage.weight.rows())));
    }
    if constexpr (std::is_same_v<Stage, fused::SelfAttention> || std::is_same_v<Stage, fused::CrossAttention>) {
      scratch.queries = take_rows(rows_, stage.shape.heads * stage.shape.head_size);
      take_partials(stage.shape.heads, stage.shape.head_size);
    } else if constexpr (std::is_same_v<Stage, fused::Attend>) {
      take_partials(stage.shape.heads, stage.shape.head_size);
    } else if constexpr (std::is_same_v<Stage, fused::LatentAttention>) {
      const CacheLayer& layer = plan_.cache_layers[stage.layer];
      scratch.queries = take_rows(rows_, stage.heads * layer.head_size);
      take_partials(stage.heads, layer.latent_size);
    } else if constexpr (std::is_same_v<Stage, fused::Experts>) {
      const Weight& up = stage.gate_up.front().weight;
      const std::size_t pairs = rows_ * stage.routing.slots();
      take_groups(stage.down.size(), pairs, std::max(up.columns(), stage.down.front().weight.rows()), up.rows() / 2);
      scratch.groups.pairs = carver_.take<Pair>(pairs);
      counters = stage.down.size() + 1;
    } else if constexpr (std::is_same_v<Stage, fused::HeadLinear>) {
      const Weight& weight = stage.weights.front();
      take_groups(stage.weights.size(), rows_ * stage.weights.size(), weight.columns(), weight.rows());
    } else if constexpr (std::is_same_v<Stage, fused::DeltaNet>) {
      const std::size_t chunks = sizes_.passes.largest.chunks;
      scratch.reads = carver_.take<float>(rows_ * stage.shape.value_heads * kDeltaHeadSize);
      scratch.chunk_keys = carver_.take<ChunkKeys>(chunks * stage.shape.key_heads);
      scratch.chunk_values = carver_.take<ChunkValues>(chunks * stage.shape.value_heads);
    }
  }

  std::size_t bytes() const { return carver_.bytes(); }

  StageScratch scratch;
  /// How many of Workspace::arrivals it uses.
  std::size_t counters = 0;

 private:
  char* take_rows(std::size_t rows, std::int64_t width) {
    return carver_.take<char>(rows * padded(static_cast<int>(width)) * bytes_of(sizes_.activations));
  }

  void take_partials(int heads, int value_size) {
    counters = std::size_t{1} * sizes_.passes.launch_splits * sizes_.passes.rows_in_split * heads;
    scratch.partial_outputs = carver_.take<float>(counters * value_size);
    scratch.partial_weights = carver_.take<float2>(counters);
  }

  void take_groups(std::size_t groups, std::size_t pairs, std::int64_t outer_width, std::int64_t inner_width) {
    scratch.groups.outer = take_rows(pairs, outer_width);
    scratch.groups.inner = take_rows(pairs, inner_width);
    scratch.groups.tiles = carver_.take<GroupTile>(most_group_tiles(static_cast<int>(groups), static_cast<int>(pairs)));
  }

  const Plan& plan_;
  const Workspace::Sizes& sizes_;
  std::size_t rows_;
  gpu::Carver carver_;
};

void carve_scratch(gpu::Carver& carver, const Plan& plan, const Workspace::Sizes& sizes, Workspace& workspace) {
  std::vector<std::size_t> bytes;
  std::size_t counters = 0;
  for (const fused::Stage& stage : plan.stages) {
    ScratchCarver measure(plan, sizes, nullptr);
    std::visit(measure, stage);
    bytes.push_back(measure.bytes());
    counters = std::max(counters, measure.counters);
  }
  char* shared = gpu::ptx::kChecksGuards ? nullptr : carver.take<char>(std::ranges::max(bytes));
  workspace.arrivals = carver.take<int>(counters);
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    const fused::Stage& stage = plan.stages[i];
    ScratchCarver own(plan, sizes, gpu::ptx::kChecksGuards ? carver.take<char>(bytes[i]) : shared);
    std::visit(own, stage);
    if (const auto* experts = std::get_if<fused::Experts>(&stage)) {
      own.scratch.groups.counts = workspace.arrivals;
      own.scratch.expert_offsets = carver.take<int>(experts->down.size() + 1);
    }
    workspace.scratch.push_back(own.scratch);
  }
}

}  // namespace

Workspace Workspace::carve(gpu::Carver& carver, const Plan& plan, const PlanFacts& facts, const Sizes& sizes) {
  const PassLimits& passes = sizes.passes;
  const auto slots = static_cast<std::size_t>(sizes.slots);
  const int context_pages = divide_up(sizes.context, kPageTokens);
  const auto rows = static_cast<std::size_t>(passes.largest.rows);
  const std::size_t pairs = facts.rotary_pairs.size();
  Workspace workspace{.values = carve_values(carver, plan, facts.forms, sizes),
                      .input = carver.take<char>(PassLayout(passes.largest).bytes(passes.pages)),
                      .imported = carver.take<float>(rows * padded(facts.input_width)),
                      .exported = carver.take<float>(rows * facts.padded_exports()),
                      .slots = {carver.take<int>(slots), carver.take<int>(slots), carver.take<float>(slots)},
                      .ancestry = carver.take<int>(slots * context_pages),
                      .window_ancestry = carver.take<int>(facts.groups.window > 0 ? slots * context_pages : 0),
                      .ancestry_stride = context_pages,
                      .rotary_pairs = carver.take<RotaryPair>(pairs),
                      .turns = carver.take<float2>(rows * pairs),
                      .slice_sums = carver.take<float>(sizes.slice_values),
                      .quantised_scratch = carver.take<char>(sizes.quantised_bytes)};
  carve_scratch(carver, plan, sizes, workspace);
  return workspace;
}

}  // namespace unspool::cuda
