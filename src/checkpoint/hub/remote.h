#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/blob.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/settings.h"

namespace unspool::hub {

/// What the hub says about a file at a revision.
struct Listing {
  /// Empty only where a mirror reports an absent file with a bare 404.
  std::string commit;
  /// Unset for an absent file.
  std::optional<BlobId> blob;
};

/// What a repository holds at a revision, less any file whose name is not plain.
struct RepositoryFiles {
  std::string commit;
  std::vector<std::string> paths;
};

/// Sees a download as it starts and whenever it has grown. What it throws ends the download.
using OnGrowth = std::function<void(const PartialBlob&)>;

/// One repository on the hub. Every name that it returns has been checked.
class RemoteRepository {
 public:
  RemoteRepository(const Settings& settings, std::string repository, Watcher& watcher);

  enum class Patience {
    kBrief,  ///< One short try, for when the cache will do instead.
    kFull,
  };

  /// Throws InputError for an unknown, private or gated repository and an unknown revision.
  Listing look_up(const std::string& revision, const std::string& file, Patience patience);
  /// Throws as look_up() does. Empty where a mirror has no such route.
  RepositoryFiles list_files(const std::string& revision, Patience patience);
  /// Fetches the bytes that `partial` lacks, going on after broken connections.
  void download(const std::string& commit, const std::string& file, PartialBlob& partial, const OnGrowth& on_growth);
  [[noreturn]] void refuse_as_unknown() const;

 private:
  std::string url_of(const std::string& revision, const std::string& file) const;
  Response send(Request request);
  Listing ask(const std::string& revision, const std::string& file, std::chrono::seconds timeout);
  RepositoryFiles ask_for_files(const std::string& revision, std::chrono::seconds timeout);
  /// Calls `ask_within` with a timeout, as often as the patience allows.
  template <class Ask>
  auto with_patience(Patience patience, const Ask& ask_within);
  void fetch_rest(const std::string& url, PartialBlob& partial, const OnGrowth& on_growth);
  void wait_or_give_up(const Unreachable& error, int failures);
  [[noreturn]] void explain(const Response& response) const;

  const Settings& settings_;
  std::string repository_;
  Watcher& watcher_;
  HttpClient http_;
  /// The hub refused the token, and answered without it.
  bool token_dropped_ = false;
};

}  // namespace unspool::hub
