#pragma once

// This folder reads the quantised formats of safetensors checkpoints.
//
// A config declares a few schemes (scheme.h). For a stored matrix, matrix_tensors.h finds the tensors, takes the scheme
// that they fit, and says where codes, scales and zero points lie (stored_matrix.h). decoder.h makes a Weight of that.
// Only random weights, which have no tensors to go by, need the config's patterns of modules (module_schemes.h).

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/quantised/scheme.h"

namespace unspool {

enum class QuantMethod { kNone, kFp8, kCompressedTensors, kModelOpt, kMxfp4, kAwq, kGptq, kGptqV2 };

constexpr bool is_stored_by_columns(QuantMethod method) {
  return method == QuantMethod::kAwq || method == QuantMethod::kGptq || method == QuantMethod::kGptqV2;
}

/// What a config's quantization_config declares.
struct QuantisationConfig {
  struct Rule {
    /// After "re:", a regular expression for the start of a module's name. Otherwise some whole parts of the name, in
    /// which * stands for anything.
    std::string modules;
    /// Unset for modules that stay floats.
    std::optional<Scheme> scheme;
  };

  QuantMethod method = QuantMethod::kNone;
  /// The first that matches a module counts.
  std::vector<Rule> rules;
  /// The rules' schemes, each once.
  std::vector<Scheme> schemes;
  /// What the quantised matrices are meant to be computed in.
  DType type = DType::kBF16;
  /// The config's file, for messages.
  std::string origin;
};

/// From a model's config, or its text_config. Throws InputError, naming the key, for whatever cannot be read.
QuantisationConfig read_quantisation_config(const Config& model);

/// The config of this file, with what older ModelOpt checkpoints declare in a file beside it.
Config with_modelopt_config(const Config& model, const std::filesystem::path& file);

}  // namespace unspool
