#pragma once

// HTTP messages as plain structs, so that the code which judges and answers them needs none of Beast's headers.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace unspool::server {

/// The request line and the headers together, or a chunk's size line, or the trailers.
inline constexpr std::size_t kMaxHeadBytes = 32 << 10;

struct RequestHead {
  std::string method;
  std::string target;
  bool is_http_1_0 = false;
  bool keep_alive = false;
  bool has_body = false;
  /// Names are in lower case.
  std::vector<std::pair<std::string, std::string>> headers;

  /// The first of that name.
  std::optional<std::string_view> header(std::string_view name) const;
  /// The target without its query, and without the scheme and host that a proxy's client puts before it.
  std::string_view path() const;
  /// The host and port that the client asked for, if it said.
  std::optional<std::string_view> authority() const;
  bool only_reads() const { return method == "GET" || method == "HEAD"; }
};

struct Response {
  int status = 200;
  std::string_view content_type;
  std::string body;
  /// Whole lines, each with its CRLF.
  std::string headers;
  /// Static text, for the log.
  std::string_view error_code;
  std::string error_message = {};

  /// Gives an error the shape of the route that was asked for.
  void fit_to(const RequestHead& head);
};

/// An error in the API's shape. `code` is static text.
Response refusal(int status, std::string_view code, std::string_view message, std::string headers = {});
Response method_not_allowed();

/// Why a request is not the HTTP that we speak, if it is not.
std::optional<Response> check_framing(const RequestHead& head);

/// The status line and the headers, but for those of framing and the blank line.
std::string begin_head(const Response& response);

}  // namespace unspool::server
