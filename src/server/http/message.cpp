#include "server/http/message.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/lower_case.h"
#include "server/protocols/service.h"

namespace unspool::server {
namespace {

/// Beast's table has an older phrase for 413, and its headers are slow to compile.
std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 204: return "No Content";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 417: return "Expectation Failed";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 503: return "Service Unavailable";
    default: return "";
  }
}

/// The parts of a target: its authority, if it has one, and the rest.
std::pair<std::optional<std::string_view>, std::string_view> split_target(std::string_view target) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (lower_case(target.substr(0, scheme.size())) != scheme) continue;
    const std::size_t end = std::min(target.find_first_of("/?", scheme.size()), target.size());
    return {target.substr(scheme.size(), end - scheme.size()), target.substr(end)};
  }
  return {std::nullopt, target};
}

}  // namespace

std::optional<std::string_view> RequestHead::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return std::nullopt;
}

std::string_view RequestHead::path() const {
  const auto [host, rest] = split_target(target);
  const std::string_view path = rest.substr(0, rest.find('?'));
  return host && path.empty() ? "/" : path;
}

std::optional<std::string_view> RequestHead::authority() const {
  const auto host = split_target(target).first;
  return host ? host : header("host");
}

Response refusal(int status, std::string_view code, std::string_view message, std::string headers) {
  return {status, kJsonContentType, error_body(status, code, message), std::move(headers), code, std::string(message)};
}

void Response::fit_to(const RequestHead& head) {
  // Other routes keep what was added to the usual shape.
  const std::string_view path = head.path();
  if (!error_message.empty() && path.starts_with("/v1/messages")) {
    body = error_body(status, error_code, error_message, path);
  }
}

Response method_not_allowed() {
  return refusal(405, "method_not_allowed", "this route takes GET", "Allow: GET, HEAD\r\n");
}

std::optional<Response> check_framing(const RequestHead& head) {
  // A proxy in front might obey the other one.
  for (const std::string_view name : {"host", "origin", "authorization", "x-api-key", "transfer-encoding"}) {
    if (std::ranges::count_if(head.headers, [&](const auto& header) { return header.first == name; }) > 1) {
      return refusal(400, "bad_http", fmt::format("the request has more than one {} header", name));
    }
  }
  if (!head.is_http_1_0 && !head.header("host")) return refusal(400, "bad_http", "the request has no Host header");
  if (const auto coding = head.header("transfer-encoding")) {
    if (lower_case(*coding) != "chunked" || head.is_http_1_0 || head.header("content-length")) {
      return refusal(400, "bad_http", "Transfer-Encoding must be chunked, in HTTP/1.1 and without Content-Length");
    }
  }
  if (lower_case(head.header("content-encoding").value_or("identity")) != "identity") {
    return refusal(415, "unsupported_encoding", "the body must not be compressed", "Accept-Encoding: identity\r\n");
  }
  if (lower_case(head.header("expect").value_or("100-continue")) != "100-continue") {
    return refusal(417, "bad_http", "Expect can only be 100-continue");
  }
  return std::nullopt;
}

std::string begin_head(const Response& response) {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 40> date{};
  std::strftime(date.data(), date.size(), "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &utc));

  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\n"
      "Date: {}\r\n"
      "Cache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n"
      "{}",
      response.status, reason_phrase(response.status), date.data(), response.headers);
  if (!response.content_type.empty()) head += fmt::format("Content-Type: {}\r\n", response.content_type);
  if (response.status == 503) head += "Retry-After: 1\r\n";
  return head;
}

}  // namespace unspool::server
