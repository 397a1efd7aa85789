#include "backend/cuda/plan_facts.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "backend/cuda/kernels/experts/experts.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

template <class... Kinds>
bool is_any(const fused::Stage& stage) {
  return (std::holds_alternative<Kinds>(stage) || ...);
}

/// Notes the forms in which a stage reads its operands.
void add_needs(const Plan& plan, const fused::Stage& stage, std::vector<Forms>& forms) {
  const std::vector<ValueId> inputs = fused::inputs_of(stage);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const fused::Stage& maker = plan.stages[inputs[i]];
    // A norm reads picked rows where they are.
    if (i == 0 && is_any<fused::Norm>(stage) && is_any<fused::PickRows>(maker)) continue;
    const bool wide =
        is_any<fused::Elementwise, fused::Heads, fused::Export>(stage) ? !gives_only_narrow(maker, {.wide = true})
        : is_any<fused::Linear, fused::Experts>(stage)                 ? i > 0
                                                       : is_any<fused::Norm, fused::PickRows, fused::Pool>(stage);
    (wide ? forms[inputs[i]].wide : forms[inputs[i]].narrow) = true;
  }
}

std::vector<Forms> find_forms(const Plan& plan) {
  std::vector<Forms> forms(plan.stages.size());
  forms.back().wide = true;
  for (const fused::Stage& stage : plan.stages) add_needs(plan, stage, forms);
  for (std::size_t i = 0; i < forms.size(); ++i) {
    const fused::Stage& stage = plan.stages[i];
    forms[i] = {.wide = forms[i].wide || gives_only_wide(stage, forms[i]) || is_any<fused::Embed>(stage),
                .narrow = forms[i].narrow || gives_only_narrow(stage, forms[i])};
  }
  return forms;
}

void check_size(std::string_view what, std::int64_t size, int most, int multiple = 1) {
  if (size % multiple == 0 && size <= most) return;
  refuse("the CUDA back end needs {} that is {}at most {}, not {}", what,
         multiple > 1 ? fmt::format("a multiple of {} and ", multiple) : "", most, size);
}

template <class Stage>
void check_limits(const Plan& plan, const Stage& stage) {
  // A grid's second dimension counts heads, or runs of 512 columns or more.
  constexpr int kMostHeads = 16384;
  if constexpr (requires { stage.shape.head_size; }) {
    check_size("a head size", stage.shape.head_size, kMaxWideValueSize, 8);
    check_size("a number of heads", stage.shape.heads, kMostHeads);
  } else if constexpr (std::is_same_v<Stage, fused::LatentAttention>) {
    const CacheLayer& layer = plan.cache_layers[stage.layer];
    check_size("a latent size", layer.latent_size, kMaxWideValueSize, 8);
    check_size("a size of latent and rotated key", layer.head_size, kMaxWideKeySize, 8);
    check_size("a number of heads", stage.heads, kMostHeads);
  } else if constexpr (std::is_same_v<Stage, fused::HeadLinear>) {
    check_size("a head size", stage.weights.front().rows(), kMaxWideKeySize, 8);
    check_size("a head size", stage.weights.front().columns(), kMaxWideKeySize, 8);
    check_size("a number of heads", std::ssize(stage.weights), kMostHeads);
  } else if constexpr (std::is_same_v<Stage, fused::Experts>) {
    check_size("a number of experts", stage.routing.experts, kMaxExperts);
    check_size("a number of experts for each token", stage.routing.slots(), kMaxSlots);
    check_size("a number of expert groups", stage.routing.groups, kMaxExpertGroups);
  } else if constexpr (std::is_same_v<Stage, fused::DeltaNet>) {
    check_size("a linear attention's key size", stage.shape.key_size, kDeltaHeadSize, 4);
    check_size("a linear attention's value size", stage.shape.value_size, kDeltaHeadSize, 4);
    check_size("a convolution's length", stage.convolution.columns(), kDeltaTaps);
    check_size("a number of heads", stage.shape.value_heads, kMostHeads);
  }
}

const Rotation* rotation_of(const fused::Stage& stage) {
  if (const auto* attention = std::get_if<fused::SelfAttention>(&stage)) return &attention->rotation;
  const auto* heads = std::get_if<fused::Heads>(&stage);
  return heads != nullptr && heads->rotary ? &heads->rotary->rotation : nullptr;
}

}  // namespace

bool gives_only_narrow(const fused::Stage& stage, Forms forms) {
  if (const auto* linear = std::get_if<fused::Linear>(&stage)) {
    return linear->activation || (!forms.wide && !linear->addend && linear->scale == 1);
  }
  return is_any<fused::SelfAttention, fused::CrossAttention, fused::Attend, fused::LatentAttention, fused::HeadLinear,
                fused::DeltaNet>(stage);
}

bool gives_only_wide(const fused::Stage& stage, Forms forms) {
  return is_any<fused::Experts>(stage) || (is_any<fused::Linear>(stage) && !gives_only_narrow(stage, forms));
}

PlanFacts::PlanFacts(const Plan& plan, const CacheGroups& cache_groups)
    : groups(cache_groups),
      vocabulary(plan.values.back().width),
      has_encoder(plan.values.front().rows == Rows::kSource),
      forms(find_forms(plan)) {
  for (const CacheLayer& layer : plan.cache_layers) {
    has_full_layers = has_full_layers || !groups.is_windowed(layer.window);
    kv_heads = std::max(kv_heads, layer.kv_heads);
  }
  std::map<int, int> widths_by_column;
  for (const fused::Stage& stage : plan.stages) {
    std::visit(
        [&](const auto& each) {
          check_limits(plan, each);
          if constexpr (requires { each.shape.kv_heads; }) {
            has_own_keys = has_own_keys && each.shape.heads == each.shape.kv_heads;
          }
        },
        stage);
    if (const auto* experts = std::get_if<fused::Experts>(&stage)) {
      has_experts = true;
      has_host_experts = has_host_experts || experts->in_host;
    } else if (const auto* input = std::get_if<fused::Input>(&stage)) {
      input_width = std::max(input_width, input->first_column + input->width);
    } else if (const auto* exported = std::get_if<fused::Export>(&stage)) {
      widths_by_column[exported->first_column] = plan.values[exported->input].width;
    }
    const Rotation* rotation = rotation_of(stage);
    if (rotation == nullptr || std::ranges::count(rotations, *rotation) > 0) continue;
    rotations.push_back(*rotation);
    for (std::size_t i = 0; i < rotation->frequencies.size(); ++i) {
      rotary_pairs.push_back({rotation->frequencies[i], rotation->frequencies_for(true)[i], rotation->magnitude});
    }
  }
  for (const auto& [column, width] : widths_by_column) export_widths.push_back(width);
}

int PlanFacts::padded_exports(int column) const {
  int sum = 0;
  for (auto width = export_widths.begin(); width != export_widths.end() && column > 0; column -= *width++) {
    sum += padded(*width);
  }
  return sum;
}

int PlanFacts::first_pair_of(const Rotation& rotation) const {
  std::size_t first = 0;
  for (auto other = rotations.begin(); *other != rotation; ++other) first += other->frequencies.size();
  return static_cast<int>(first);
}

}  // namespace unspool::cuda
