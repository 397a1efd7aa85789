#pragma once

#include <string>
#include <string_view>

#include "server/protocols/json_writer.h"

namespace unspool::server {

struct Failure {
  int status = 500;
  /// Static text, so that it can go to the log.
  std::string_view code;
  std::string message;
  std::string param;
};

/// Whose errors a route gives. The first three have one shape, but name a prompt that is too long differently.
enum class ErrorStyle { kCompletions, kChat, kResponses, kAnthropic };

inline constexpr std::string_view kContextExceeded = "context_length_exceeded";

/// What the exception in flight means to a client.
Failure current_failure(ErrorStyle style);

/// Writes the field `error`.
void write_error(JsonWriter& json, const Failure& failure);
std::string failure_body(ErrorStyle style, const Failure& failure);
/// The last event of a stream that failed.
std::string failure_event(ErrorStyle style, const Failure& failure);

}  // namespace unspool::server
