#pragma once

#include <sentencepiece_processor.h>

#include <filesystem>
#include <optional>

#include "tokenizer/stages/character_map.h"

namespace unspool::text {

/// A SentencePiece model: a `.spm` or `.model` file.
struct SentencePieceFile {
  /// Throws InputError, naming the file, where it is damaged or has rules that rewrite decoded text.
  explicit SentencePieceFile(const std::filesystem::path& path);

  sentencepiece::SentencePieceProcessor processor;
  /// Nothing where the model does not normalise characters.
  std::optional<CharacterMap> character_map;
  bool is_unigram = true;
};

}  // namespace unspool::text
