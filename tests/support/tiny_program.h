#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "program/program.h"
#include "unspool/token.h"

namespace unspool::test {

inline constexpr std::array kFamilies = {"gpt2", "llama", "qwen2", "codegen"};

struct TinyModel {
  /// One of kFamilies, or mistral, qwen3, t5, bart or marian. An encoder has the same sizes as its decoder.
  std::string family = "llama";
  int layers = 2;
  /// Only llama and its kin take both of these, and t5 the first. Else hidden is heads * head_size, and kv_heads heads.
  int hidden = 44;
  int kv_heads = 2;
  /// codegen rounds this up to a multiple of 4, and rotates half of each head.
  int heads = 6;
  int head_size = 8;
  int ffn = 75;
  int vocabulary = 101;
  int context = 96;
  DType dtype = DType::kF32;
  /// Whether the output layer is the embedding table. Unset, it is in gpt2, qwen2, bart and marian.
  std::optional<bool> tied;
  /// More members for the config, such as R"("attention_bias": true)".
  std::string extra_config;
  /// This token's embedding is NaN, and the output layer is then never tied.
  std::optional<TokenId> poisoned_token;
  std::uint64_t seed = 1;
};

/// The family's real program over seeded weights, large enough that attention, rotation, gains and biases all move the
/// logits, whose standard deviation is about 2.
Program tiny_program(const TinyModel& model);

}  // namespace unspool::test
