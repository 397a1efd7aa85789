#pragma once

#include <string>

#include "tokenizer/files/document.h"

namespace unspool::text {

/// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  static Metaspace load(Field step);

  /// The character that stands for a space.
  std::string marker;
  /// Which stretches of text between added tokens are given a leading marker.
  Prepend prepend = Prepend::kAlways;
};

}  // namespace unspool::text
