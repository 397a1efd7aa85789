#include "models/layers/delta_net.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "models/layers/blocks.h"
#include "models/settings.h"
#include "program/plan.h"

namespace unspool {
namespace {

/// All the inputs as one weight, in op::DeltaNet's order.
Weight read_delta_inputs(const Module& module, const DeltaNetSettings& s) {
  const DeltaNetShape& shape = s.shape;
  std::vector<Weight> parts;
  const auto read = [&](std::string_view name, int outputs) { return module[name].linear({outputs, s.hidden}); };
  const auto append = [&](const Projection& fused, const std::vector<int>& runs) {
    for (const Projection& part : split_runs(fused, runs)) parts.push_back(part.weight);
  };
  const int heads = shape.value_heads / shape.key_heads;
  // GGUF has the first of the interleaved projections in plain parts.
  if (s.is_interleaved && !module["in_proj_qkv"].has_weight()) {
    const int values = heads * shape.value_size;
    append(read("in_proj_qkvz", shape.channels() + shape.value_width()),
           {shape.key_size, shape.key_size, values, values});
  } else {
    parts = {read("in_proj_qkv", shape.channels()).weight, read("in_proj_z", shape.value_width()).weight};
  }
  if (s.is_interleaved) {
    append(read("in_proj_ba", 2 * shape.value_heads), {heads, heads});
  } else {
    parts.push_back(read("in_proj_b", shape.value_heads).weight);
    parts.push_back(read("in_proj_a", shape.value_heads).weight);
  }
  // b and a are too short for a part each, and so small that floats cost little.
  if (Weight& b = parts[parts.size() - 2]; b.format() != parts.back().format()) {
    b = b.widened();
    parts.back() = parts.back().widened();
  }
  const Weight inputs = Weight::concatenate(parts);
  const std::vector<Weight> runs = inputs.parts();
  const auto is_whole = [](const Weight& run) { return run.rows() % fused::kPartRows == 0; };
  return std::all_of(runs.begin(), runs.end() - 1, is_whole) ? inputs : inputs.widened();
}

}  // namespace

DeltaNetSettings read_delta_net_settings(const Config& config, int hidden, float epsilon) {
  // The first also follows the convolution.
  for (const std::string_view key : {"hidden_act", "output_gate_type"}) {
    const std::string name = config.text(key, "silu");
    if (name != "silu" && name != "swish") config.reject(key, "a delta net is implemented only with silu");
  }
  DeltaNetShape shape{config.size("linear_num_key_heads", 16), config.size("linear_num_value_heads", 32)};
  if (shape.value_heads % shape.key_heads != 0) {
    config.reject("linear_num_key_heads", fmt::format("it must divide the {} value heads", shape.value_heads));
  }
  shape.key_size = read_head_size(config, "linear_key_head_dim", 128, shape.key_heads);
  shape.value_size = read_head_size(config, "linear_value_head_dim", 128, shape.value_heads);
  return {shape, config.size("linear_conv_kernel_dim", 4), hidden, epsilon};
}

ValueId gated_delta_net(ProgramBuilder& b, ValueId x, const Module& module, const DeltaNetSettings& s) {
  const auto for_each_head = [&](const std::string& name) {
    return module.tensor({name, {s.shape.value_heads}, TensorRequest::Use::kBias});
  };
  const ValueId heads =
      b.delta_net({.input = b.linear(x, {read_delta_inputs(module, s)}),
                   .shape = s.shape,
                   .convolution = module["conv1d"].tensor({"weight", {s.shape.channels(), 1, s.taps}}),
                   .decay_rates = map_values(for_each_head("A_log"), [](float log) { return std::exp(log); }),
                   .decay_biases = for_each_head("dt_bias"),
                   .gain = module["norm"].rms_norm(s.shape.value_size, s.epsilon).gain,
                   .epsilon = s.epsilon});
  return b.linear(heads, module["out_proj"].linear({s.hidden, s.shape.value_width()}));
}

}  // namespace unspool
