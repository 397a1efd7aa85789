#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/words.h"

namespace unspool::text {

/// The file's "pre_tokenizer": cuts text into words, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  PreTokenizer() = default;
  explicit PreTokenizer(std::span<const Field> steps);

  void apply(Words& words) const;

 private:
  void add_byte_level(Field step);
  void add_metaspace(Field step);

  std::vector<std::function<void(Words&)>> steps_;
};

}  // namespace unspool::text
