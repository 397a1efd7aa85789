#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "unspool/token.h"

namespace unspool::text {

/// The keys of a GGUF file that begin with "tokenizer.ggml.". Texts point into the file, and are not yet checked.
struct GgufVocabulary {
  /// The file's name, for messages.
  std::string origin;
  std::string_view architecture;
  std::string_view model;
  std::string_view pre;
  std::vector<std::string_view> tokens;
  std::vector<std::string_view> merges;
  /// Each has a number for every token, or is empty.
  std::vector<float> scores;
  std::vector<std::int64_t> types;
  /// Under the names that a chat template knows them by, such as "bos_token". Each is the id of a token.
  std::vector<std::pair<std::string_view, TokenId>> named;
  std::optional<bool> add_bos;
  std::optional<bool> add_eos;
  std::optional<bool> add_space_prefix;
  std::optional<bool> nfc;
  std::string_view prepend_scheme;
};

}  // namespace unspool::text
