#include "server/protocols/failure.h"

#include <new>

#include "server/protocols/service.h"
#include "unspool/error.h"

namespace unspool::server {

Failure current_failure() {
  try {
    throw;
  } catch (const InputError& error) {
    return {400, error.param().empty() ? "invalid_request" : "invalid_value", error.what(), error.param()};
  } catch (const std::bad_alloc&) {
    return {503, "out_of_memory", "the server is out of memory"};
  } catch (const std::exception& error) {
    return {500, "generation_failed", error.what()};
  }
}

void write_error(JsonWriter& json, const Failure& failure) {
  json.key("error").begin_object().field("message", failure.message);
  json.field("type", failure.status >= 500 ? "server_error" : "invalid_request_error").key("param");
  failure.param.empty() ? json.null() : json.value(failure.param);
  json.field("code", failure.code).end_object();
}

std::string error_body(int status, std::string_view code, std::string_view message, std::string_view param) {
  std::string body;
  JsonWriter json(body);
  write_error(json.begin_object(), {status, code, std::string(message), std::string(param)});
  json.end_object();
  return body;
}

}  // namespace unspool::server
