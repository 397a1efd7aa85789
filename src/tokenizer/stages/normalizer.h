#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/stages/character_map.h"

namespace unspool::text {

/// The file's "normalizer": rewrites text before it is split.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(std::optional<Field> stage);
  explicit Normalizer(CharacterMap map);

  /// Makes lower case the first step.
  void lower_first();

  /// Nothing is prepended to a text that `continues` another.
  std::string apply(std::string_view text, bool continues = false) const;

 private:
  void add_bert(Field step);

  std::vector<std::function<void(std::string&)>> steps_;
  std::vector<std::size_t> prepending_steps_;
};

}  // namespace unspool::text
