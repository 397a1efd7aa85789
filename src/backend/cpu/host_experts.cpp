// The CPU's side of experts that a GPU leaves in host memory.

#include <algorithm>
#include <map>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/setup.h"
#include "backend/cpu/stages/experts_stage.h"
#include "base/fail.h"

namespace unspool::cpu {
namespace {

/// Bounds the scratch memory.
constexpr int kRowsAtOnce = kLinearRows;
// Every tier's panel width divides the padding.
static_assert(HostPanels::kOutputsAtOnce % kRowPadding == 0);

HostPanels panels_of(const PackedMatrix& matrix) {
  using enum HostPanels::Values;
  HostPanels panels{
      .outputs = matrix.outputs, .depth = matrix.depth, .panel_width = matrix.panel_width, .gated = matrix.gated};
  if (const CodeLayout* codes = matrix.codes) {
    const auto sizes = [](const Chunk& chunk) {
      return HostPanels::Chunk{chunk.groups_at, chunk.codes_at, chunk.vectors};
    };
    panels.values = kCodes;
    panels.chunk_depth = codes->whole.depth;
    panels.chunks = codes->chunks;
    panels.whole = sizes(codes->whole);
    panels.last = sizes(codes->last);
    panels.block_shift = codes->block_shift;
    return panels;
  }
  const auto vectors_for_each = static_cast<int>(size_of(matrix.type)) / 2;
  panels.values = matrix.type == DType::kF32 ? kF32 : matrix.type == DType::kF16 ? kF16 : kBF16;
  panels.chunk_depth = 128;
  panels.chunks = ceil_div(matrix.depth, panels.chunk_depth);
  panels.whole.vectors = panels.chunk_depth * vectors_for_each;
  panels.last.vectors = (matrix.depth - (panels.chunks - 1) * panels.chunk_depth) * vectors_for_each;
  return panels;
}

class CpuExperts final : public HostExperts {
 public:
  CpuExperts(const Kernels& kernels, const Program& program, const BackendOptions& options)
      : plan_(fuse(program)),
        machine_(kernels, threads_for(options), Plan{}, CacheGroups(program, options.context)),
        weights_(plan_, options.dtype, options.quantisation, kernels) {
    for (ValueId stage = 0; stage < std::ssize(plan_.stages); ++stage) {
      auto* experts = std::get_if<fused::Experts>(&plan_.stages[stage]);
      if (experts == nullptr || !experts->in_host) continue;
      fused::Experts alone = *experts;
      alone.input = 0;
      alone.logits = 1;
      layers_[stage] = {make_stage(alone, weights_), plan_.values[stage].width, list(experts->gate_up, /*gated=*/true),
                        list(experts->down, /*gated=*/false)};
    }
  }

  std::size_t bytes() const override { return weights_.bytes(); }
  int threads() const override { return machine_.pool.size(); }

  std::span<std::byte> load() override {
    std::size_t floats = 0;
    for (const auto& [stage, layer] : layers_)
      floats = std::max(floats, layer.stage->scratch_floats(kRowsAtOnce, threads()));
    machine_.scratch = scratch_.emplace(floats * sizeof(float), "workspace").floats();
    memory_ = weights_.pack(machine_.pool);
    plan_ = {};
    return memory_;
  }

  std::vector<Layer> layers() const override {
    const auto stack_of = [&](const Matrices& matrices) {
      Stack stack{panels_of(*matrices.front())};
      for (const PackedMatrix* matrix : matrices) stack.offsets.push_back(matrix->data - memory_.data());
      return stack;
    };
    std::vector<Layer> all;
    all.reserve(layers_.size());
    for (const auto& [stage, layer] : layers_) all.push_back({stage, stack_of(layer.gate_up), stack_of(layer.down)});
    return all;
  }

  void mix(ValueId stage, int rows, Matrix input, Matrix logits, Matrix output) override {
    const Bound& layer = layers_.at(stage);
    for (int first = 0; first < rows; first += kRowsAtOnce) {
      const auto rest = [&](Matrix matrix) { return MatrixView{matrix.data, matrix.stride}.from_row(first); };
      machine_.values = {rest(input), rest(logits)};
      layer.stage->run(machine_, {std::min(kRowsAtOnce, rows - first), layer.width, rest(output)});
    }
  }

 private:
  using Matrices = std::vector<const PackedMatrix*>;

  struct Bound {
    std::unique_ptr<Stage> stage;
    int width = 0;
    Matrices gate_up;
    Matrices down;
  };

  /// A GPU reads all of a stack in one way, so its matrices must have one type.
  Matrices list(const std::vector<Projection>& projections, bool gated) {
    Matrices matrices;
    for (const Projection& projection : projections) {
      matrices.push_back(&weights_.matrix(projection.weight, gated));
      if (matrices.back()->codes == nullptr && matrices.back()->type != matrices.front()->type) {
        refuse_param("dtype",
                     "{} differs in type from the other experts of its layer: set dtype, to keep them in host memory",
                     projection.weight.name());
      }
    }
    return matrices;
  }

  /// Until load().
  Plan plan_;
  Machine machine_;
  WeightStore weights_;
  std::map<ValueId, Bound> layers_;
  std::span<std::byte> memory_;
  std::optional<Region> scratch_;
};

}  // namespace

std::unique_ptr<HostExperts> make_host_experts(const Program& program, const BackendOptions& options) {
  return std::make_unique<CpuExperts>(kernels_for(wanted_tier()), program, options);
}

}  // namespace unspool::cpu
