#include "checkpoint/hub/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "base/fail.h"
#include "base/lower_case.h"
#include "base/printable.h"

namespace unspool::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxHeaderBytes = 1 << 20;

class Url {
 public:
  explicit Url(const std::string& text) { go_to(text); }

  /// Takes an absolute URL, or one relative to the present one.
  void go_to(const std::string& text) {
    const bool valid = curl_url_set(handle_.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
    if (!valid || (!secure() && part(CURLUPART_SCHEME) != "http")) fail("'{}' is not an HTTP URL", printable(text));
  }

  std::string text() const { return part(CURLUPART_URL); }
  bool secure() const { return part(CURLUPART_SCHEME) == "https"; }
  std::string origin() const {
    return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  }

 private:
  std::string part(CURLUPart which, unsigned flags = 0) const {
    char* value = nullptr;
    curl_url_get(handle_.get(), which, &value, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(value, curl_free);
    return value == nullptr ? "" : value;
  }

  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

// What curl's callbacks fill in. An exception cannot pass through curl, so it waits in `error`.
struct Transfer {
  const Request& request;
  Response response;
  std::size_t header_bytes = 0;
  Watcher::Clock::time_point heard_at = Watcher::Clock::now();
  std::exception_ptr error;

  // libcurl has a parser of headers only from version 7.83 on.
  void take_header(std::string_view line) {
    header_bytes += line.size();
    if (header_bytes > kMaxHeaderBytes) fail("the server sent more than {} bytes of headers", kMaxHeaderBytes);
    line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
    if (line.starts_with("HTTP/")) {
      response = {.status = std::strtol(std::string(line.substr(line.find(' ') + 1)).c_str(), nullptr, 10)};
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lower_case(line.substr(0, colon));
      response.headers[name] = line.substr(std::min(line.find_first_not_of(" \t", colon + 1), line.size()));
    }
  }

  void take_body(std::string_view data) {
    if (response.status / 100 == 2) request.on_body(response, data);
  }

  template <void (Transfer::*kTake)(std::string_view)>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      (transfer.*kTake)({data, size});
      transfer.heard_at = Watcher::Clock::now();
      return size;
    } catch (...) {
      transfer.error = std::current_exception();
      return 0;
    }
  }
};

/// The libcurl in a wheel or a tarball knows only where its own distribution keeps the trusted certificates.
void find_system_certificates(CURL* curl) {
  const char* own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own == nullptr) return;
  for (const char* file :
       {own, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) != 0) continue;
    curl_easy_setopt(curl, CURLOPT_CAINFO, file);
    return;
  }
}

void configure(CURL* curl, const Settings& settings, Transfer& transfer) {
  const Request& request = transfer.request;
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "unspool");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::callback<&Transfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::callback<&Transfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Without this, giving up on a request waits for a name server that does not answer.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
  if (request.range_start > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.range_start).c_str());
  find_system_certificates(curl);
  if (!settings.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_file.c_str());
  if (!settings.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings.ca_folder.c_str());
}

CURLcode run(CURLM* connections, Transfer& transfer, Watcher& watcher) {
  while (true) {
    int count = 0;
    const CURLMcode code = curl_multi_perform(connections, &count);
    if (transfer.error) std::rethrow_exception(transfer.error);
    if (code != CURLM_OK) fail("libcurl failed: {}", curl_multi_strerror(code));
    if (const CURLMsg* done = curl_multi_info_read(connections, &count)) return done->data.result;
    if (Watcher::Clock::now() - transfer.heard_at > transfer.request.timeout) return CURLE_OPERATION_TIMEDOUT;
    watcher.pulse();
    curl_multi_poll(connections, nullptr, 0, static_cast<int>(Watcher::kInterval.count()), nullptr);
  }
}

/// Whether the failure may be temporary, so that another try is worthwhile.
bool may_pass(long status) { return status == 408 || status == 429 || status >= 500; }

}  // namespace

HttpClient::HttpClient(const Settings& settings, Watcher& watcher) : settings_(settings), watcher_(watcher) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail("libcurl did not start: {}", curl_easy_strerror(started));
  connections_.reset(curl_multi_init(), curl_multi_cleanup);
}

Response HttpClient::send(const Request& request) {
  Url url(request.url);
  const std::string home = url.origin();
  bool with_token = request.with_token && !settings_.token.empty();
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = exchange(request, url.text(), with_token);
    if (may_pass(response.status)) {
      throw Unreachable(fmt::format("{} answered with status {}", url.origin(), response.status),
                        std::chrono::seconds(std::strtol(response.header("retry-after").c_str(), nullptr, 10)));
    }
    const std::string location = response.header("location");
    if (response.status / 100 != 3 || location.empty()) return response;
    if (request.on_redirect && !request.on_redirect(response)) return response;
    const bool was_secure = url.secure();
    url.go_to(location);
    if (was_secure && !url.secure()) fail("{} redirects to {}, which is not encrypted", home, url.origin());
    with_token = with_token && url.origin() == home;
  }
  fail("{} redirects more than {} times", home, kMaxRedirects);
}

Response HttpClient::exchange(const Request& request, const std::string& url, bool with_token) {
  Transfer transfer{.request = request};
  const std::shared_ptr<CURL> curl(curl_easy_init(), [this](CURL* handle) {
    curl_multi_remove_handle(connections_.get(), handle);
    curl_easy_cleanup(handle);
  });
  configure(curl.get(), settings_, transfer);
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  if (with_token) {
    curl_easy_setopt(curl.get(), CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl.get(), CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  if (curl_multi_add_handle(connections_.get(), curl.get()) != CURLM_OK) fail("libcurl could not start a request");

  const CURLcode code = run(connections_.get(), transfer, watcher_);
  if (code == CURLE_OK) return std::move(transfer.response);
  // The origin alone is named, since the rest of a signed URL is a secret.
  const std::string message = fmt::format("{}: {}", Url(url).origin(), curl_easy_strerror(code));
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail("{}; REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE or SSL_CERT_FILE names the certificates to trust", message);
  }
  throw Unreachable(message);
}

}  // namespace unspool::hub
