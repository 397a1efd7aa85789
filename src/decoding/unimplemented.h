#pragma once

#include <array>
#include <string_view>

namespace unspool {

/// A key of generation_config.json that would change the result, and that unspool does not implement.
struct UnimplementedSetting {
  enum class Acts { kAlways, kWhenSampling, kUnlessRequestSamples };

  std::string_view key;
  /// The value that changes nothing, as JSON. So does null.
  std::string_view neutral;
  Acts acts = Acts::kAlways;
  /// The request's name for it, where that is not the key.
  std::string_view alias;

  constexpr std::string_view field() const { return alias.empty() ? key : alias; }
};

inline constexpr auto kUnimplementedSettings = [] {
  using enum UnimplementedSetting::Acts;
  return std::to_array<UnimplementedSetting>({
      {"repetition_penalty", "1"},
      {"no_repeat_ngram_size", "0"},
      {"encoder_repetition_penalty", "1"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"min_length", "0", kAlways, "min_tokens"},
      {"min_new_tokens", "0", kAlways, "min_tokens"},
      {"bad_words_ids", "[]", kAlways, "bad_words"},
      {"sequence_bias", "[]"},
      {"suppress_tokens", "[]"},
      {"begin_suppress_tokens", "[]"},
      {"force_words_ids", "[]"},
      {"constraints", "[]"},
      {"forced_decoder_ids", "[]"},
      {"forced_bos_token_id", "false"},
      {"forced_eos_token_id", "false"},
      {"exponential_decay_length_penalty", "false"},
      {"watermarking_config", "false"},
      {"dola_layers", "false"},
      {"token_healing", "false"},
      {"max_time", "false"},
      {"guidance_scale", "1"},
      {"num_beams", "1", kUnlessRequestSamples},
      {"penalty_alpha", "0", kUnlessRequestSamples},
      {"min_p", "0", kWhenSampling},
      {"top_h", "false", kWhenSampling},
      {"typical_p", "1", kWhenSampling},
      {"epsilon_cutoff", "0", kWhenSampling},
      {"eta_cutoff", "0", kWhenSampling},
  });
}();

}  // namespace unspool
