#pragma once

// Most of transformers' tokenizer classes take only the vocabulary from tokenizer.json, and bring their own stages.

#include <string>
#include <string_view>

#include "tokenizer/files/tokenizer_config.h"

namespace unspool::text {

enum class TokenizerClass {
  kGeneric,  ///< TokenizersBackend, which runs tokenizer.json as it is.
  kBert,
  kCodeLlama,
  kGemma,
  kGpt2,
  kGptNeoX,
  kLlama,
  kMarian,
  kMpnet,
  kQwen2,
  kQwen35,
  kRoberta,
  kT5,
  kXlmRoberta,
};

/// AutoTokenizer's choice. `file` is the text of tokenizer.json, and is empty where there is none.
TokenizerClass choose_class(const TokenizerConfig& config, std::string_view file);

/// The class's normaliser, pre-tokenizer and decoder, written as in tokenizer.json. T5 and XLM-R take their normaliser
/// from the file.
std::string stages_of(TokenizerClass kind, const TokenizerConfig& config);

SpecialNames default_names_of(TokenizerClass kind);

}  // namespace unspool::text
