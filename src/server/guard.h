#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/options.h"

namespace unspool::server {

/// Decides from a request's head who may use the server.
class Guard {
 public:
  /// `host` is where the server listens. Throws InputError for a malformed key, host or origin.
  Guard(const AccessOptions& options, std::string_view host);

  /// Refuses a Host that is not ours, by which a page whose name was rebound to our address would pass as our own, and
  /// whatever another site's page sends.
  std::optional<Response> check_source(const RequestHead& head) const;
  std::optional<Response> check_key(const RequestHead& head) const;

  /// The lines that let a page of an allowed origin read the response.
  std::string cors_headers(const RequestHead& head) const;

  /// For a request that was let in: it is its key's, and otherwise its address's.
  Caller caller_of(const RequestHead& head, std::string_view address) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  struct Key {
    std::string copilot_token;
    /// Of the key and of that token.
    std::array<Digest, 2> digests;
  };

  static Digest digest_of(std::string_view text);
  const Key* key_of(const RequestHead& head) const;
  bool allows_host(std::string_view authority) const;
  bool allows_foreign_origin(std::string_view origin) const;

  std::vector<std::string> hosts_, origins_;
  std::vector<Key> keys_;
};

/// The answer to a browser that asks what it may send, if that is what the request does.
std::optional<Response> answer_preflight(const RequestHead& head);

}  // namespace unspool::server
