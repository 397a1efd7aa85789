#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "models/layers/blocks.h"
#include "models/module.h"
#include "program/builder.h"

namespace unspool {

inline constexpr int kMaxExperts = 1024;

using Experts = std::vector<op::Experts::Expert>;

/// A key of the config, and the value that it has if it is left out. Without one it is required.
struct SizeKey {
  std::string_view key;
  std::optional<int> fallback;
};

/// A softmax router that renormalises, with its number of experts and how many a token chooses.
Routing read_routing(const Config& config, const SizeKey& experts, const SizeKey& chosen);

struct ExpertShape {
  int count = 0;
  int hidden = 0;
  int width = 0;
  /// Only for numbered children.
  bool bias = false;
};

/// Cuts a module's two stacks: [count, 2 * width, hidden] with the gate's rows first, and [count, hidden, width].
Experts read_stacked_experts(const Module& module, const ExpertShape& shape,
                             const std::string& gate_up = "gate_up_proj", const std::string& down = "down_proj");
/// Those stacks if the module has them, and otherwise its numbered children. `names` are a child's gate, up and down.
Experts read_experts(const Module& module, const ExpertShape& shape,
                     const std::array<std::string_view, 3>& names = {"gate_proj", "up_proj", "down_proj"});

struct MixtureBlock {
  Projection router;
  Routing routing;
  Gating gating;
  Experts experts;
  /// Serves every token. With a gate, which is one row, it is weighed by the sigmoid of that.
  std::optional<FeedForwardBlock> shared;
  std::optional<Weight> shared_gate;
};

ValueId mix_experts(ProgramBuilder& b, ValueId x, MixtureBlock block);

/// The feed-forward half of Qwen's layers with experts.
struct QwenMixture {
  Routing routing;
  int width = 0;
  /// 0 without a shared expert.
  int shared_width = 0;

  MixtureBlock read(const Module& mlp, int hidden, Activation activation) const;
};

/// Whether each of Qwen's layers has experts, by decoder_sparse_step and mlp_only_layers.
std::vector<bool> read_sparse_layers(const Config& config, int layers);

}  // namespace unspool
