#pragma once

// Sets EngineOptions by name, for a front end that offers them without knowing them.

#include <span>
#include <string>
#include <string_view>

#include "unspool/engine.h"

namespace unspool {

struct EngineOption {
  /// The member's, such as "max_batch".
  std::string_view name;
  /// Stands for the value in a line of help, such as "N" or "on|off". Empty for an option that has no flag.
  std::string_view placeholder;
  std::string_view description;

  /// Such as "--max-batch".
  std::string flag() const;
};

std::span<const EngineOption> engine_options();

/// Sets an option from the word after its flag. Throws InputError for an unknown option or a wrong value.
void set_engine_option(EngineOptions& options, std::string_view name, std::string_view word);

/// Reads a JSON object, whose options replace those of `defaults`. A null counts as absent, and a size may be a string
/// such as "8GB". Throws InputError for malformed JSON, an unknown option or a wrong value.
EngineOptions parse_engine_options(std::string_view json, EngineOptions defaults = {});

}  // namespace unspool
