#pragma once

#include <array>
#include <string_view>

namespace unspool {

/// The names under which a checkpoint keeps its weights.
struct WeightListing {
  std::string_view file;
  /// The extension of the files that hold the tensors.
  std::string_view format;

  /// Whether `file` names shards, and holds no tensors itself.
  bool is_index() const { return file.ends_with(".json"); }
};

/// The first that a checkpoint has is the one that counts, as in transformers.
inline constexpr auto kWeightListings = std::to_array<WeightListing>({{"model.safetensors", ".safetensors"},
                                                                      {"model.safetensors.index.json", ".safetensors"},
                                                                      {"pytorch_model.bin", ".bin"},
                                                                      {"pytorch_model.bin.index.json", ".bin"}});

/// Where older ModelOpt checkpoints say how their weights are quantised.
inline constexpr const char* kModelOptConfig = "hf_quant_config.json";

inline constexpr std::string_view kNoWeights =
    "has neither model.safetensors nor pytorch_model.bin, nor an .index.json of either";

}  // namespace unspool
