#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"
#include "checkpoint/hub/watcher.h"

namespace unspool::hub {

/// A failure of the network or the server that may be temporary.
class Unreachable : public Error {
 public:
  explicit Unreachable(const std::string& message, std::chrono::seconds retry_after = {})
      : Error(message), retry_after_(retry_after) {}

  std::chrono::seconds retry_after() const { return retry_after_; }

 private:
  std::chrono::seconds retry_after_;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  /// Empty where the header is absent.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string() : found->second;
  }
};

struct Request {
  std::string url;
  std::chrono::seconds timeout{};  ///< The longest silence to put up with.
  std::uint64_t range_start = 0;
  bool with_token = true;
  /// Takes the body of a 2xx response, piece by piece. A request without it is a HEAD.
  std::function<void(const Response&, std::string_view)> on_body;
  /// Sees each redirect, and may return false to make it the final response.
  std::function<bool(const Response&)> on_redirect;
};

/// Sends requests over connections that it keeps open. It follows redirects itself, so that the token is dropped for
/// good at the first one that leaves the scheme, host and port of the request's URL.
class HttpClient {
 public:
  HttpClient(const Settings& settings, Watcher& watcher);

  /// Throws Unreachable where no whole response came, and for the statuses that mean "try again".
  Response send(const Request& request);

 private:
  Response exchange(const Request& request, const std::string& url, bool with_token);

  const Settings& settings_;
  Watcher& watcher_;
  std::shared_ptr<void> connections_;
};

}  // namespace unspool::hub
