#include "server/guard.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/lower_case.h"
#include "base/printable.h"

namespace unspool::server {
namespace {

/// In lower case, without its port and a final dot. An IPv6 address keeps its brackets.
std::string host_name(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  if (colon != std::string_view::npos &&
      authority.find_first_not_of("0123456789", colon + 1) == std::string_view::npos) {
    authority = authority.substr(0, colon);
  }
  if (authority.ends_with('.')) authority.remove_suffix(1);
  return lower_case(authority);
}

bool is_address(const std::string& name) {
  in6_addr ignored{};
  if (!name.starts_with('[') || !name.ends_with(']')) return inet_pton(AF_INET, name.c_str(), &ignored) == 1;
  return inet_pton(AF_INET6, name.substr(1, name.size() - 2).c_str(), &ignored) == 1;
}

bool is_listed(const std::vector<std::string>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const std::string& entry) { return entry == "*" || entry == name; });
}

std::string checked_host(const std::string& host) {
  if (host.empty() || (host != "*" && host.find_first_of("/* ,") != std::string::npos)) {
    refuse_param("allow_host", "--allow-host must be a name such as gpu.example.com, or *, not \"{}\"", host);
  }
  return host_name(host);
}

/// As a browser writes it.
std::string checked_origin(const std::string& text) {
  std::string origin = lower_case(text);
  if (origin.ends_with('/')) origin.pop_back();
  const std::size_t scheme_end = origin.find("://");
  if (text != "*" &&
      (scheme_end == std::string::npos || origin.find_first_of("/* ,", scheme_end + 3) != std::string::npos)) {
    refuse_param("allow_origin", "--allow-origin must be like https://ide.example.com:8443, or *, not \"{}\"", text);
  }
  const bool has_usual_port = (origin.starts_with("http:") && origin.ends_with(":80")) ||
                              (origin.starts_with("https:") && origin.ends_with(":443"));
  return has_usual_port ? origin.substr(0, origin.rfind(':')) : origin;
}

/// Copilot's plug-in writes "token" where the others write "Bearer".
std::optional<std::string_view> credential_of(const RequestHead& head) {
  const std::string_view value = head.header("authorization").value_or("");
  const std::size_t space = value.find(' ');
  const std::size_t start = value.find_first_not_of(' ', space);
  const std::string scheme = lower_case(value.substr(0, space));
  if (start == std::string_view::npos || (scheme != "bearer" && scheme != "token")) return std::nullopt;
  return value.substr(start);
}

}  // namespace

Guard::Guard(const AccessOptions& options, std::string_view host) : hosts_{"localhost", host_name(host)} {
  std::array<char, 256> machine{};
  if (gethostname(machine.data(), machine.size() - 1) == 0) hosts_.push_back(host_name(machine.data()));
  std::erase(hosts_, "*");
  for (const std::string& name : options.hosts) hosts_.push_back(checked_host(name));
  for (const std::string& origin : options.origins) origins_.push_back(checked_origin(origin));

  for (const std::string& key : options.api_keys) {
    if (key.empty() || std::ranges::any_of(key, [](char c) { return c <= ' ' || c > '~'; })) {
      refuse_param("api_key", "an API key must be printable ASCII without spaces, on one line");
    }
    const std::string token = fmt::format("{:02x}", fmt::join(digest_of("unspool copilot token " + key), ""));
    keys_.push_back({.copilot_token = token, .digests = {digest_of(key), digest_of(token)}});
  }
}

Guard::Digest Guard::digest_of(std::string_view text) {
  Digest digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) == nullptr) {
    fail("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

bool Guard::allows_host(std::string_view authority) const {
  const std::string name = host_name(authority);
  return is_address(name) || name.ends_with(".localhost") || is_listed(hosts_, name);
}

bool Guard::allows_foreign_origin(std::string_view origin) const {
  // These are VS Code's own windows. No web page has such an origin.
  return origin.starts_with("vscode-file://") || origin.starts_with("vscode-webview://") ||
         is_listed(origins_, lower_case(origin));
}

std::optional<Response> Guard::check_source(const RequestHead& head) const {
  const std::optional<std::string_view> authority = head.authority();
  if (authority && !allows_host(*authority)) {
    return refusal(403, "forbidden_host",
                   fmt::format("this server does not answer to the name \"{}\" unless --allow-host gives it",
                               printable(host_name(*authority))));
  }
  if (const auto origin = head.header("origin")) {
    const std::string own = lower_case(authority.value_or("")), given = lower_case(*origin);
    if (given == "http://" + own || given == "https://" + own || allows_foreign_origin(given)) return std::nullopt;
    return refusal(403, "forbidden_origin",
                   fmt::format("pages of \"{}\" may not use this server unless --allow-origin gives that origin",
                               printable(*origin)));
  }
  // A page's images and scripts are fetched without an Origin. A link may be followed.
  const std::optional<std::string_view> site = head.header("sec-fetch-site");
  const bool follows_link = head.only_reads() && head.header("sec-fetch-dest") == "document";
  if ((site == "cross-site" || site == "same-site") && !follows_link) {
    return refusal(403, "forbidden_origin", "pages of other sites may not use this server");
  }
  return std::nullopt;
}

const Guard::Key* Guard::key_of(const RequestHead& head) const {
  if (keys_.empty()) return nullptr;
  // Digests have one length, so the time tells nothing of the key's either.
  const Key* found = nullptr;
  // Anthropic's clients send either header, or both with different values.
  for (const std::optional<std::string_view>& credential : {head.header("x-api-key"), credential_of(head)}) {
    const Digest given = digest_of(credential.value_or(""));
    for (const Key& key : keys_) {
      for (const Digest& digest : key.digests) {
        if (CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0) found = &key;
      }
    }
  }
  return found;
}

Caller Guard::caller_of(const RequestHead& head, std::string_view address) const {
  const Key* key = key_of(head);
  if (key == nullptr) return {.client = fmt::format("address {}", address)};
  return {.client = fmt::format("key {}", key - keys_.data()), .copilot_token = key->copilot_token};
}

std::optional<Response> Guard::check_key(const RequestHead& head) const {
  if (keys_.empty() || key_of(head) != nullptr) return std::nullopt;
  return refusal(401, "invalid_api_key",
                 credential_of(head) || head.header("x-api-key")
                     ? "the API key is wrong"
                     : "this server needs its API key, as \"Authorization: Bearer KEY\"",
                 "WWW-Authenticate: Bearer\r\n");
}

std::string Guard::cors_headers(const RequestHead& head) const {
  const std::optional<std::string_view> origin = head.header("origin");
  if (!origin || !allows_foreign_origin(*origin)) return {};
  return fmt::format("Access-Control-Allow-Origin: {}\r\nVary: Origin\r\n", *origin);
}

std::optional<Response> answer_preflight(const RequestHead& head) {
  if (head.method != "OPTIONS" || !head.header("access-control-request-method")) return std::nullopt;
  return Response{.status = 204,
                  .headers = fmt::format("Access-Control-Allow-Methods: GET, POST\r\n"
                                         "Access-Control-Allow-Headers: {}\r\n"
                                         "Access-Control-Allow-Private-Network: true\r\n"
                                         "Access-Control-Max-Age: 600\r\n",
                                         head.header("access-control-request-headers").value_or("authorization"))};
}

}  // namespace unspool::server
