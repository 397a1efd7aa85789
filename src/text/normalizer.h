#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/character_map.h"
#include "text/document.h"

namespace unspool::text {

/// The file's "normalizer": rewrites text before it is split.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(std::optional<Field> stage);
  explicit Normalizer(CharacterMap map);

  std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<void(std::string&)>> steps_;
};

}  // namespace unspool::text
