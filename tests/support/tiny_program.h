#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "program/program.h"
#include "unspool/token.h"

namespace unspool::test {

inline constexpr std::array kFamilies = {"gpt2", "llama", "qwen2", "codegen"};
/// By default each has as many of its options on as fit in two layers. See tiny_program.cpp for their sizes.
inline constexpr std::array kNewerFamilies = {"granite",     "granitemoe",    "mixtral",    "qwen3_moe", "qwen3_5",
                                              "qwen3_5_moe", "qwen3_next",    "gpt_oss",    "gemma3",    "gemma4",
                                              "phi3",        "glm4_moe_lite", "deepseek_v3"};
/// As the extra_config of a gemma4 of 4 layers or more: the small models' per-layer embeddings and shared caches.
inline constexpr const char* kSmallGemma4 = R"("enable_moe_block": false, "attention_k_eq_v": false,
    "hidden_size_per_layer_input": 12, "num_kv_shared_layers": 2, "use_double_wide_mlp": true)";

struct TinyModel {
  /// One of kFamilies or kNewerFamilies, or mistral, qwen3, t5, bart or marian. An encoder has the same sizes as its
  /// decoder.
  std::string family = "llama";
  int layers = 2;
  /// Only llama and its kin take both of these, and t5 the first. Else hidden is heads * head_size, and kv_heads heads.
  int hidden = 44;
  int kv_heads = 2;
  /// codegen rounds this up to a multiple of 4, and rotates half of each head.
  int heads = 6;
  int head_size = 8;
  /// An expert has this width too.
  int ffn = 75;
  int vocabulary = 101;
  int context = 96;
  DType dtype = DType::kF32;
  /// Whether the output layer is the embedding table. Unset, it is in gpt2, qwen2, bart and marian.
  std::optional<bool> tied;
  /// More members for the config, such as R"("attention_bias": true)". They replace those of the same name.
  std::string extra_config;
  /// This token's embedding is NaN, and the output layer is then never tied.
  std::optional<TokenId> poisoned_token;
  std::uint64_t seed = 1;
  /// Each token chooses two of them. deepseek_v3 needs a multiple of 3, from 6 up.
  int experts = 6;
  /// For gpt_oss: experts in MXFP4, with hidden and ffn rounded up to whole blocks.
  bool mxfp4 = false;
  /// For phi3: above 0, longrope with this Program::short_context.
  int short_context = 0;
  /// Routers rank their experts by the token alone, with gaps that 16-bit rounding does not close. Tokens then fall
  /// into at most 16 classes. Otherwise routers are plain random matrices, whose near ties only f32 resolves.
  bool steady_routers = true;
};

/// The family's real program over seeded weights, large enough that attention, rotation, gains and biases all move the
/// logits, whose standard deviation is about 2.
Program tiny_program(const TinyModel& model);

}  // namespace unspool::test
