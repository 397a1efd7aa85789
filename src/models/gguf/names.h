#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "models/gguf/architectures.h"

namespace unspool::gguf {

/// What the converter may have done to a tensor. A Conversion says whether an architecture has it.
enum class Change {
  kNone,
  kQueryOrKey,
  kFusedQkv,
  kNorm,
  /// A gain that is 1 where the file lacks it.
  kOptionalGain,
  /// Its rows belong to a delta net's value heads, to all its channels, or its columns to the value heads.
  kValueRows,
  kChannelRows,
  kValueColumns,
  /// As kValueRows, and stored as -exp(value).
  kDecay,
};

/// Which rows of a fused tensor. The keys are as many as the values that follow them.
enum class Part { kFirst, kBeforeLast, kLast };

/// Where a file has a tensor of transformers.
struct Place {
  std::string name;
  Change change = Change::kNone;
  /// A tensor that may hold it together with others, or empty.
  std::string fused;
  Part part = Part::kFirst;
  /// For one matrix or bias of a stack.
  std::optional<int> expert;
};

/// `name` has no prefix such as "model.", and has numbered experts. Gives nothing for a name that GGUF lacks.
std::optional<Place> place_of(std::string_view name, const Conversion& conversion);

}  // namespace unspool::gguf
