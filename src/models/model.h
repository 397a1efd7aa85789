#pragma once

// Turns a checkpoint into a Program. Nothing in this folder knows a device.
//
// The config's model_type picks a family from the table in model.cpp. A family (families/) is one function: it reads
// its sizes from the config (settings.h), names its tensors as the PyTorch modules did (module.h), and writes its
// layers with the parts that families share (layers/), such as attention, the feed-forward network and RoPE. gguf/
// gives a GGUF file the same config and names. pooling/ makes embedding models and rerankers.

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/tensor_source.h"
#include "models/prediction_layer.h"
#include "program/program.h"

namespace unspool {

class GgufFile;

struct Model {
  /// The config's model_type, such as "llama", without any _text at its end.
  std::string family;
  Config config;
  /// Keeps the weight files mapped. Its weights are read when a back end asks for them.
  Program program;
  /// Set where the checkpoint has one. Where that cannot be used, the model still runs, and the error says why.
  std::optional<PredictionLayer> prediction_layer;
  std::string prediction_layer_error;
};

/// A config.json. In a multimodal one, keys that the top leaves out come from text_config, such as the end tokens.
/// A missing quantization_config comes from an hf_quant_config.json beside it.
Config read_model_config(const std::filesystem::path& file);

/// Opens a GGUF file, or a folder that holds config.json and weight files. Throws InputError, naming the file and the
/// field, for anything broken, missing or not implemented.
Model load_model(const std::filesystem::path& path);
/// The config has the sizes and settings of the layers, and nothing of tokens or sampling.
Model load_model(const GgufFile& file);

/// The model that a bare config describes, with random weights of the declared type or format that keep activations
/// near 1, and under which routers spread their tokens evenly.
Model random_model(const std::filesystem::path& config_file);

/// The program of the config's family, over tensors from anywhere.
Program build_program(const Config& config, const TensorSource& tensors);

}  // namespace unspool
