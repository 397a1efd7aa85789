#include "models/layers/latent_attention.h"

#include <utility>
#include <vector>

#include "models/layers/blocks.h"

namespace unspool {
namespace {

/// For each head, the matrices from a query to the latent, and from the latent to a value.
std::pair<std::vector<Weight>, std::vector<Weight>> read_latent_expansion(const Module& module,
                                                                          const LatentSettings& s) {
  // GGUF stores them so.
  if (module["k_b_proj"].has_weight()) {
    return {module["k_b_proj"].stack({"weight", {s.heads, s.latent_size, s.plain_size}}),
            module["v_b_proj"].stack({"weight", {s.heads, s.value_size, s.latent_size}})};
  }
  const int expanded_size = s.plain_size + s.value_size;
  const Weight expand = module["kv_b_proj"].linear({s.heads * expanded_size, s.latent_size}).weight;
  std::vector<Weight> to_latents;
  std::vector<Weight> to_values;
  for (int first = 0; first < expand.rows(); first += expanded_size) {
    to_latents.push_back(expand.slice_rows(first, s.plain_size).transposed());
    to_values.push_back(expand.slice_rows(first + s.plain_size, s.value_size));
  }
  return {std::move(to_latents), std::move(to_values)};
}

}  // namespace

ValueId attend_to_latents(ProgramBuilder& b, ValueId x, const Module& module, const LatentSettings& s) {
  // Whatever rms_norm_eps says.
  constexpr float kEpsilon = 1e-6F;
  const int rotated_size = s.rotary.head_size;

  ValueId asking = x;
  if (s.query_rank > 0) {
    asking = b.linear(x, module["q_a_proj"].linear({s.query_rank, s.hidden, s.bias}));
    asking = b.norm(asking, module["q_a_layernorm"].rms_norm(s.query_rank, kEpsilon));
  }
  const int query_width = s.heads * (s.plain_size + rotated_size);
  const std::vector<Projection> queries =
      split_runs(s.query_rank > 0 ? module["q_b_proj"].linear({query_width, s.query_rank})
                                  : module["q_proj"].linear({query_width, s.hidden}),
                 {s.plain_size, rotated_size});
  const Projection compress = module["kv_a_proj_with_mqa"].linear({s.latent_size + rotated_size, s.hidden, s.bias});
  auto [to_latents, to_values] = read_latent_expansion(module, s);

  const ValueId query = b.head_linear(b.linear(asking, queries[0]), std::move(to_latents));
  const ValueId rotated_query = b.rotary(b.linear(asking, queries[1]), s.rotary);
  const ValueId latent = b.norm(b.linear(x, compress.slice_outputs(0, s.latent_size)),
                                module["kv_a_layernorm"].rms_norm(s.latent_size, kEpsilon));
  const ValueId rotated_key = b.rotary(b.linear(x, compress.slice_outputs(s.latent_size, rotated_size)), s.rotary);
  const ValueId mixed = b.latent_attention({query, rotated_query, latent, rotated_key, s.heads, s.scale});
  return b.linear(b.head_linear(mixed, std::move(to_values)),
                  module["o_proj"].linear({s.hidden, s.heads * s.value_size, s.bias}));
}

}  // namespace unspool
