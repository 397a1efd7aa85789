#include "checkpoint/hub/remote.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "base/printable.h"
#include "checkpoint/hub/names.h"

namespace unspool::hub {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxFailures = 5;
constexpr auto kBriefTimeout = 2s;
constexpr auto kLongestWait = 60s;
/// What the hub's 401 says where the token is not at fault.
constexpr std::string_view kNoSuchModelReason = "Invalid username or password";

std::string hash_in(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (!is_sha1(etag) && !is_sha256(etag)) fail("the server's ETag '{}' is not a checksum", printable(etag));
  return etag;
}

std::uint64_t size_in(const std::string& text) {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || *end != '\0') fail("the server's file size '{}' is not a number", printable(text));
  return size;
}

std::string commit_in(const std::string& text) {
  if (!is_sha1(text)) {
    fail("the server's X-Repo-Commit '{}' is not a commit: check HF_ENDPOINT and any proxy", printable(text));
  }
  return text;
}

// names.h allows no other character that needs an escape, and curl_easy_escape() would rewrite a "+" too.
std::string escape_revision(const std::string& revision) {
  std::string escaped;
  for (const char c : revision) escaped += c == '/' ? std::string("%2F") : std::string(1, c);
  return escaped;
}

void check_revision(const Response& response, const std::string& revision) {
  if (response.header("x-error-code") != "RevisionNotFound") return;
  refuse_param("model", "there is no branch, tag or commit '{}'", revision);
}

RepositoryFiles files_in(const std::string& body) try {
  const Json model = parse_json(body, "the server's list of files");
  RepositoryFiles files{.commit = commit_in(model.at("sha").get<std::string>())};
  for (const Json& file : model.at("siblings")) {
    auto path = file.at("rfilename").get<std::string>();
    if (is_plain_path(path)) files.paths.push_back(std::move(path));
  }
  return files;
} catch (const std::exception& error) {
  fail("the server sent no list of files: check HF_ENDPOINT and any proxy ({})", printable(error.what()));
}

}  // namespace

RemoteRepository::RemoteRepository(const Settings& settings, std::string repository, Watcher& watcher)
    : settings_(settings), repository_(std::move(repository)), watcher_(watcher), http_(settings, watcher) {}

template <class Ask>
auto RemoteRepository::with_patience(Patience patience, const Ask& ask_within) {
  if (patience == Patience::kBrief) return ask_within(kBriefTimeout);
  for (int failures = 1;; ++failures) {
    try {
      return ask_within(settings_.lookup_timeout);
    } catch (const Unreachable& error) {
      wait_or_give_up(error, failures);
    }
  }
}

Listing RemoteRepository::look_up(const std::string& revision, const std::string& file, Patience patience) {
  return with_patience(patience, [&](std::chrono::seconds timeout) { return ask(revision, file, timeout); });
}

RepositoryFiles RemoteRepository::list_files(const std::string& revision, Patience patience) {
  watcher_.report({.file = repository_});
  return with_patience(patience, [&](std::chrono::seconds timeout) { return ask_for_files(revision, timeout); });
}

void RemoteRepository::download(const std::string& commit, const std::string& file, PartialBlob& partial,
                                const OnGrowth& on_growth) {
  watcher_.report({file, partial.size(), partial.id().size});
  if (on_growth) on_growth(partial);
  for (int failures = 0; partial.size() < partial.id().size;) {
    const std::uint64_t before = partial.size();
    try {
      fetch_rest(url_of(commit, file), partial, on_growth);
    } catch (const Unreachable& error) {
      failures = partial.size() > before ? 1 : failures + 1;
      wait_or_give_up(error, failures);
    }
  }
  watcher_.report({file, partial.size(), partial.id().size});
}

void RemoteRepository::refuse_as_unknown() const {
  refuse_param("model", "there is no such file or folder, and {} has no such model; a private model needs HF_TOKEN{}",
               settings_.endpoint, settings_.token.empty() ? "" : " with access to it");
}

std::string RemoteRepository::url_of(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, escape_revision(revision), file);
}

// A public model needs no token, so one that has expired must not stand in its way.
Response RemoteRepository::send(Request request) {
  request.with_token = !token_dropped_;
  Response response = http_.send(request);
  const bool is_gated = response.header("x-error-code") == "GatedRepo";
  if (response.status != 401 || is_gated || token_dropped_ || settings_.token.empty()) return response;
  request.with_token = false;
  Response anonymous = http_.send(request);
  token_dropped_ =
      anonymous.status != 401 && anonymous.status != 403 && anonymous.header("x-error-code") != "RepoNotFound";
  if (token_dropped_) return anonymous;

  const std::string reason = response.header("x-error-message");
  if (reason.empty() || reason.starts_with(kNoSuchModelReason)) return response;
  const bool is_absent =
      anonymous.header("x-error-message") != reason && anonymous.header("x-error-code") != "GatedRepo";
  refuse("{} does not accept the token in HF_TOKEN or the token file ({}){}", settings_.endpoint, printable(reason),
         is_absent ? ", and without it has no such model" : "");
}

Listing RemoteRepository::ask(const std::string& revision, const std::string& file, std::chrono::seconds timeout) {
  // The hub describes a file in the redirect to its content. With the size known there is no need to go further.
  Response described;
  const auto note = [&](const Response& response) {
    for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
      if (response.headers.contains(name)) described.headers.emplace(name, response.header(name));
    }
    return !described.headers.contains("x-linked-size");
  };
  const Response last = send({.url = url_of(revision, file), .timeout = timeout, .on_redirect = note});
  note(last);

  const std::string code = last.header("x-error-code");
  const std::string commit = described.header("x-repo-commit");
  check_revision(last, revision);
  if (last.status == 404 && code != "RepoNotFound") return {.commit = commit.empty() ? commit : commit_in(commit)};
  if (last.status >= 400) explain(last);
  if (is_sha1(revision) && commit_in(commit) != revision) {
    fail("the server answered for commit {} when asked for {}", commit, revision);
  }
  described.headers.emplace("x-linked-etag", last.header("etag"));
  described.headers.emplace("x-linked-size", last.header("content-length"));
  Listing listing{.commit = commit_in(commit)};
  listing.blob = BlobId{hash_in(described.header("x-linked-etag")), size_in(described.header("x-linked-size"))};
  return listing;
}

RepositoryFiles RemoteRepository::ask_for_files(const std::string& revision, std::chrono::seconds timeout) {
  std::string body;
  const auto take = [&](const Response& /*response*/, std::string_view data) {
    if (body.size() > kMaxJsonBytes) fail("the server's list of files has over {} bytes", kMaxJsonBytes);
    body += data;
  };
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, repository_, escape_revision(revision));
  const Response response = send({.url = url, .timeout = timeout, .on_body = take});
  check_revision(response, revision);
  if (response.status == 404 && response.header("x-error-code").empty()) return {};
  if (response.status / 100 != 2) explain(response);
  RepositoryFiles files = files_in(body);
  if (is_sha1(revision) && files.commit != revision) {
    fail("the server answered for commit {} when asked for {}", files.commit, revision);
  }
  return files;
}

void RemoteRepository::fetch_rest(const std::string& url, PartialBlob& partial, const OnGrowth& on_growth) {
  const std::uint64_t start = partial.size();
  const std::uint64_t total = partial.id().size;
  const std::string range = fmt::format("bytes {}-", start);
  std::uint64_t received = 0;
  const auto take = [&](const Response& response, std::string_view data) {
    const bool ranged = response.status == 206;
    if (ranged && !response.header("content-range").starts_with(range)) {
      fail("the server sent '{}' when asked for {}", printable(response.header("content-range")), range);
    }
    // A server that ignores Range starts again at the first byte.
    const std::uint64_t position = (ranged ? start : 0) + received;
    received += data.size();
    if (position + data.size() > total) fail("the server sent more than the {} bytes that it announced", total);
    data.remove_prefix(std::min<std::uint64_t>(partial.size() - position, data.size()));
    partial.append(data);
    watcher_.advance(partial.size());
    if (on_growth) on_growth(partial);
  };
  const Response response =
      send({.url = url, .timeout = settings_.download_timeout, .range_start = start, .on_body = take});
  if (response.status / 100 != 2) explain(response);
  if (partial.size() < total) {
    throw Unreachable(fmt::format("the server sent only {} of {} bytes", partial.size(), total));
  }
}

void RemoteRepository::wait_or_give_up(const Unreachable& error, int failures) {
  if (failures >= kMaxFailures) throw Unreachable(fmt::format("{}; gave up after {} tries", error.what(), failures));
  const std::chrono::seconds asked = std::clamp(error.retry_after(), 0s, kLongestWait);
  watcher_.sleep(std::max<std::chrono::milliseconds>(asked, 125ms * (1 << failures)));
}

void RemoteRepository::explain(const Response& response) const {
  const std::string code = response.header("x-error-code");
  const std::string message = printable(response.header("x-error-message"));
  if (code == "GatedRepo") {
    refuse_param("model", "this model is gated: accept its terms at {}/{}, and set HF_TOKEN to a token of that account",
                 settings_.endpoint, repository_);
  }
  // The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (code == "RepoNotFound" || response.status == 401) refuse_as_unknown();
  fail("{} answered with status {}{}{}", settings_.endpoint, response.status, message.empty() ? "" : ": ", message);
}

}  // namespace unspool::hub
