#pragma once

#include <string>
#include <vector>

namespace unspool {

/// A model's call of a tool. In a stream it comes in pieces: the first has the id and the name, and each has the next
/// part of the arguments.
struct ToolCall {
  std::string id;
  std::string name;
  /// A JSON object.
  std::string arguments;
  /// Which of its reply's calls this is, from 0. A request's messages need not set it.
  int index = 0;

  bool operator==(const ToolCall&) const = default;
};

/// One turn of a conversation. None of its text ever becomes a special token.
struct Message {
  /// "system", "developer", "user", "assistant" or "tool", or another that the model's template knows.
  std::string role;
  std::string content;
  /// What an assistant thought before it answered.
  std::string reasoning = {};
  std::vector<ToolCall> tool_calls = {};
  /// The call that a "tool" message answers.
  std::string tool_call_id = {};
  std::string name = {};

  bool operator==(const Message&) const = default;
};

/// A function that the model may call.
struct Tool {
  std::string name;
  std::string description = {};
  /// The JSON schema of the arguments. Empty for a function that takes none.
  std::string parameters = {};
  /// Refuses a schema with a keyword that cannot be enforced. Otherwise the model only reads such a keyword.
  bool strict = false;
  /// The tool's JSON, where a request gave it further keys or another order. A template sees those as they were given.
  std::string definition = {};

  bool operator==(const Tool&) const = default;
};

struct ToolChoice {
  enum class Kind {
    kAuto,
    kNone,
    kRequired,  ///< The reply calls at least one tool.
    kNamed,     ///< The reply calls the tool `name`.
  };

  Kind kind = Kind::kAuto;
  std::string name = {};

  bool operator==(const ToolChoice&) const = default;
};

}  // namespace unspool
