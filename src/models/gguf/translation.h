#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "models/gguf/architectures.h"
#include "models/gguf/keys.h"

namespace unspool::gguf {

/// Sixteen times the widest published head. Each layer makes a table of this length before it meets a tensor.
inline constexpr int kMaxHeadSize = 1 << 13;

/// A config in the making, and the steps that architectures share.
struct Translation {
  /// Reads what all architectures have.
  Translation(const GgufFile& source, std::string_view architecture);

  bool has_tensor(std::string_view name) const { return file.tensors().contains(name); }
  bool has_tensor(int layer, std::string_view name) const;
  /// Its first dimension.
  int rows_of(std::string_view tensor) const;
  /// The numbers of a short vector that becomes a setting.
  std::vector<float> take_factors(const std::string& tensor);

  void read_rms_epsilon();
  /// The key heads and the size of a head, which it returns.
  int read_heads();
  /// Refuses a rotation of less than a head.
  void expect_whole_rotation(std::string_view key, int head_size);
  /// The settings of transformers' rope_parameters.
  Json read_rope();
  /// The same with partial_rotary_factor.
  Json read_partial_rope(int head_size);
  /// Sets sliding_window and layer_types. Unless the file says otherwise, every `period`th layer is full.
  std::vector<int> read_windows(int period);
  void set_layer_types(const std::vector<int>& is_kind, std::string_view kind);
  /// The number of experts, under this key of the config, and how many a token chooses.
  void read_experts(const char* count_key, const char* chosen_key = "num_experts_per_tok");

  const GgufFile& file;
  Keys keys;
  Json config;
  Conversion conversion;
  /// Without draft layers.
  int layers = 0;
  int hidden = 0;
  int heads = 0;
};

}  // namespace unspool::gguf
