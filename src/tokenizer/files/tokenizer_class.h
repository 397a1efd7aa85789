#pragma once

// Most of transformers' tokenizer classes take only the vocabulary from tokenizer.json, and bring their own stages.

#include <string>
#include <string_view>

#include "tokenizer/files/tokenizer_config.h"

namespace unspool::text {

enum class TokenizerClass {
  kGeneric,  ///< TokenizersBackend, which runs tokenizer.json as it is.
  kCodeLlama,
  kGemma,
  kGpt2,
  kGptNeoX,
  kLlama,
  kMarian,
  kQwen2,
  kQwen35,
  kRoberta,
  kT5,
};

/// AutoTokenizer's choice. `file` is the text of tokenizer.json, and is empty where there is none.
TokenizerClass choose_class(const TokenizerConfig& config, std::string_view file);

/// The class's normaliser, pre-tokenizer and decoder, written as in tokenizer.json. T5's normaliser is not among them.
std::string stages_of(TokenizerClass kind, const TokenizerConfig& config);

SpecialNames default_names_of(TokenizerClass kind);

}  // namespace unspool::text
