#pragma once

// The files that sentence-transformers saves beside a checkpoint.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "program/program.h"

namespace unspool {

/// A linear layer after pooling, with a weight file of its own.
struct DenseModule {
  std::filesystem::path folder;
  int inputs = 0;
  int outputs = 0;
  bool bias = true;
  std::optional<Activation> activation;
};

/// What happens to a text before the program, and to its vector afterwards.
struct SentenceSettings {
  /// By their names.
  std::map<std::string, std::string> prompts;
  std::string default_prompt;
  bool pools_prompt = true;
  /// The most tokens of a text, or 0 where no file says.
  int max_tokens = 0;
  bool cuts_start = false;
  bool normalises = false;
  /// A vector is cut to this length after all else. 0 is none.
  int kept_dimensions = 0;
};

struct SentenceFiles {
  /// Any file may be missing. Throws InputError, naming the file and the key, for what is malformed or not implemented.
  static SentenceFiles read(const std::filesystem::path& folder, const Config& config);

  SentenceSettings settings;
  /// Empty without such a module.
  std::vector<op::Pool::Mode> pooling;
  std::vector<DenseModule> dense;
  /// What a cross-encoder makes of its logit.
  std::optional<Activation> score_activation = Activation::kSigmoid;
};

/// Whether modules.json lists a Pooling module. A broken list counts as one that does, so that reading it says why.
bool lists_pooling(const std::filesystem::path& folder);

}  // namespace unspool
