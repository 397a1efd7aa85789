#include "server/protocols/failure.h"

#include <fmt/core.h>

#include <new>

#include "base/prompt_too_long.h"
#include "unspool/error.h"

namespace unspool::server {
namespace {

// Clients look for these words, and then shorten the conversation.
Failure too_long(ErrorStyle style, const PromptTooLong& error) {
  if (style == ErrorStyle::kCompletions) return {400, "invalid_value", error.what(), error.param()};
  return {400, kContextExceeded,
          style == ErrorStyle::kAnthropic
              ? fmt::format("prompt is too long: {} tokens > {} maximum", error.tokens, error.context)
              : fmt::format("this model's maximum context length is {} tokens, but the conversation has {}",
                            error.context, error.tokens),
          style == ErrorStyle::kResponses ? "input" : "messages"};
}

std::string_view anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

void write_typed_error(JsonWriter& json, const Failure& failure, std::string_view type) {
  json.key("error").begin_object().field("message", failure.message).field("type", type).key("param");
  failure.param.empty() ? json.null() : json.value(failure.param);
  json.field("code", failure.code).end_object();
}

}  // namespace

Failure current_failure(ErrorStyle style) {
  try {
    throw;
  } catch (const PromptTooLong& error) {
    return too_long(style, error);
  } catch (const InputError& error) {
    return {400, error.param().empty() ? "invalid_request" : "invalid_value", error.what(), error.param()};
  } catch (const std::bad_alloc&) {
    return {503, "out_of_memory", "the server is out of memory"};
  } catch (const std::exception& error) {
    return {500, "generation_failed", error.what()};
  }
}

void write_error(JsonWriter& json, const Failure& failure) {
  write_typed_error(json, failure, failure.status >= 500 ? "server_error" : "invalid_request_error");
}

std::string failure_body(ErrorStyle style, const Failure& failure) {
  std::string body;
  JsonWriter json(body);
  json.begin_object();
  if (style == ErrorStyle::kAnthropic) {
    write_typed_error(json.field("type", "error"), failure, anthropic_error_type(failure.status));
  } else {
    write_error(json, failure);
  }
  json.end_object();
  return body;
}

std::string failure_event(ErrorStyle style, const Failure& failure) {
  const std::string_view name = style == ErrorStyle::kAnthropic ? "event: error\n" : "";
  return fmt::format("{}data: {}\n\n", name, failure_body(style, failure));
}

}  // namespace unspool::server
