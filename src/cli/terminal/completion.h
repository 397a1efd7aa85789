#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace unspool::cli {

/// A flag or a positional argument, as much as a shell needs to know of it.
struct Parameter {
  enum class Value { kNone, kText, kChoice, kFile, kModel };

  /// Such as "--top-k" or "MODEL".
  std::string name;
  std::string description;
  Value value = Value::kNone;
  std::vector<std::string> choices;

  bool is_flag() const { return name.starts_with("--"); }
};

struct Usage {
  std::string name;
  std::string description;
  std::vector<Parameter> parameters;
  std::vector<Usage> commands;
};

/// A parameter whose help shows its value as `type`, such as FILE or on|off. A switch has no type.
Parameter make_parameter(std::string name, std::string description, std::string_view type);

/// The script for "bash", "zsh" or "fish". Of a command's positional arguments, it completes the first.
std::string completion_script(std::string_view shell, const Usage& program);

}  // namespace unspool::cli
