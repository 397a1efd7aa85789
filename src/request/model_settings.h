#pragma once

#include <array>
#include <string_view>

namespace unspool {

/// When a setting of the model would change a request's result.
enum class Acts { kAlways, kWhenSampling, kWithBeams, kUnlessRequestSamples };

/// A key of generation_config.json that a request cannot set, but only switch off.
struct ModelSetting {
  std::string_view key;
  /// The value that changes nothing, as JSON. So does null.
  std::string_view neutral;
  Acts acts = Acts::kAlways;
};

inline constexpr auto kModelSettings = [] {
  using enum Acts;
  return std::to_array<ModelSetting>({
      {"suppress_tokens", "[]"},
      {"forced_bos_token_id", "false"},
      {"forced_eos_token_id", "false"},
      {"renormalize_logits", "false", kWithBeams},
      // The rest are not implemented.
      {"encoder_repetition_penalty", "1"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"sequence_bias", "[]"},
      {"begin_suppress_tokens", "[]"},
      {"force_words_ids", "[]"},
      {"constraints", "[]"},
      {"forced_decoder_ids", "[]"},
      {"exponential_decay_length_penalty", "false"},
      {"watermarking_config", "false"},
      {"dola_layers", "false"},
      {"max_time", "false"},
      {"guidance_scale", "1"},
      {"num_beam_groups", "1", kWithBeams},
      {"penalty_alpha", "0", kUnlessRequestSamples},
      {"top_h", "false", kWhenSampling},
      {"typical_p", "1", kWhenSampling},
      {"epsilon_cutoff", "0", kWhenSampling},
      {"eta_cutoff", "0", kWhenSampling},
  });
}();

/// Request::switched_off takes these fields too.
inline constexpr auto kSwitchableFields = std::to_array<std::string_view>(
    {"repetition_penalty", "no_repeat_ngram_size", "min_tokens", "bad_words", "num_beams", "min_p", "token_healing"});

}  // namespace unspool
