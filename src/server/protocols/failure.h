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

/// What the exception in flight means to a client.
Failure current_failure();

/// Writes the field `error`.
void write_error(JsonWriter& json, const Failure& failure);

}  // namespace unspool::server
