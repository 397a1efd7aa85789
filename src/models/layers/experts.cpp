#include "models/layers/experts.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace unspool {

Routing read_routing(const Config& config, const SizeKey& experts, const SizeKey& chosen) {
  Routing routing{config.size(experts.key, experts.fallback, kMaxExperts), config.size(chosen.key, chosen.fallback)};
  if (routing.chosen > routing.experts) config.reject(chosen.key, fmt::format("there are {} experts", routing.experts));
  return routing;
}

Experts read_stacked_experts(const Module& module, const ExpertShape& shape, const std::string& gate_up,
                             const std::string& down) {
  const std::vector<Weight> inputs = module.stack({gate_up, {shape.count, 2 * shape.width, shape.hidden}});
  const std::vector<Weight> outputs = module.stack({down, {shape.count, shape.hidden, shape.width}});
  Experts experts;
  experts.reserve(shape.count);
  for (int i = 0; i < shape.count; ++i) {
    experts.push_back({Projection{inputs[i].slice_rows(0, shape.width)},
                       Projection{inputs[i].slice_rows(shape.width, shape.width)}, Projection{outputs[i]}});
  }
  return experts;
}

Experts read_experts(const Module& module, const ExpertShape& shape, const std::array<std::string_view, 3>& names) {
  if (module.has("gate_up_proj")) return read_stacked_experts(module, shape);
  if (module["gate_up_proj"].has_weight()) {
    return read_stacked_experts(module, shape, "gate_up_proj.weight", "down_proj.weight");
  }
  Experts experts;
  experts.reserve(shape.count);
  for (int i = 0; i < shape.count; ++i) {
    const Module expert = module[i];
    experts.push_back({expert[names[0]].linear({shape.width, shape.hidden, shape.bias}),
                       expert[names[1]].linear({shape.width, shape.hidden, shape.bias}),
                       expert[names[2]].linear({shape.hidden, shape.width, shape.bias})});
  }
  return experts;
}

ValueId mix_experts(ProgramBuilder& b, ValueId x, MixtureBlock block) {
  std::optional<FeedForwardBlock>& shared = block.shared;
  const auto& [gate, up, down] = block.experts.front();
  const auto format_of = [](const Weight& w) { return (w.code_order().empty() ? w : w.in_code_order()).format(); };
  const auto are_alike = [&](const Projection& one, const Projection& other) {
    return one.weight.rows() == other.weight.rows() && format_of(one.weight) == format_of(other.weight);
  };
  // A shared expert of the others' width and formats runs as one of them, and needs no stage of its own.
  if (shared && shared->gate && are_alike(*shared->gate, gate) && are_alike(shared->up, up) &&
      are_alike(shared->down, down)) {
    block.experts.push_back({*shared->gate, shared->up, shared->down});
    block.routing.shared = block.shared_gate ? Routing::Shared::kGated : Routing::Shared::kPlain;
    if (block.shared_gate) {
      block.router.weight =
          Weight::concatenate(std::array{block.router.weight.widened(), block.shared_gate->widened()});
    }
    shared.reset();
  }
  const ValueId logits = b.linear(x, block.router);
  const ValueId routed = b.experts({x, logits, block.routing, block.gating, std::move(block.experts)});
  if (!shared) return routed;
  ValueId own = feed_forward(b, x, *shared);
  if (block.shared_gate) {
    const Weight gates = block.shared_gate->gather_rows(std::vector<std::int64_t>(shared->down.weight.rows()));
    own = b.multiply(own, b.activate(b.linear(x, {gates}), Activation::kSigmoid));
  }
  return b.add(routed, own);
}

MixtureBlock QwenMixture::read(const Module& mlp, int hidden, Activation activation) const {
  MixtureBlock block{mlp["gate"].linear({routing.experts, hidden}),
                     routing,
                     {activation},
                     read_experts(mlp["experts"], {routing.experts, hidden, width})};
  if (shared_width > 0) {
    block.shared = read_gated_mlp(mlp["shared_expert"], {shared_width, hidden}, activation);
    block.shared_gate = mlp["shared_expert_gate"].linear({1, hidden}).weight;
  }
  return block;
}

std::vector<bool> read_sparse_layers(const Config& config, int layers) {
  const int step = config.size("decoder_sparse_step", 1);
  const auto dense = config.has("mlp_only_layers") ? config.counts("mlp_only_layers") : std::vector<std::int64_t>{};
  std::vector<bool> is_sparse(layers);
  for (int i = 0; i < layers; ++i) is_sparse[i] = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  return is_sparse;
}

}  // namespace unspool
