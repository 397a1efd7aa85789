#pragma once

#include <optional>
#include <string>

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
  /// Fetches the bytes that `partial` lacks, going on after broken connections.
  void download(const std::string& commit, const std::string& file, PartialBlob& partial);
  [[noreturn]] void refuse_as_unknown() const;

 private:
  std::string url_of(const std::string& revision, const std::string& file) const;
  Response send(Request request);
  Listing ask(const std::string& revision, const std::string& file, std::chrono::seconds timeout);
  void fetch_rest(const std::string& url, PartialBlob& partial);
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
