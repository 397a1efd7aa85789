#include "checkpoint/hub/file_fetcher.h"

#include <utility>

#include "base/fail.h"

namespace unspool::hub {

FileFetcher::FileFetcher(ModelName model, const Options& wanted)
    : name(std::move(model)),
      options(wanted),
      watcher(wanted.on_progress),
      cache(settings.cache, name.repository),
      remote(settings, name.repository, watcher) {}

void FileFetcher::expect_online() const {
  if (!settings.offline) return;
  fail("there is no such file or folder, the cache {} has no complete copy, and HF_HUB_OFFLINE forbids a download",
       settings.cache.string());
}

Listing FileFetcher::look_up(const std::string& revision, const std::string& path) {
  file = path;
  watcher.report({.file = file});
  return remote.look_up(revision, path, patience);
}

std::optional<BlobId> FileFetcher::locate(const std::string& commit, const std::string& path) {
  if (cache.known_absent(commit, path)) return std::nullopt;
  Listing listing = look_up(commit, path);
  // A bare 404 may come from a proxy, so it is not kept: the Python tools would believe it for ever.
  if (!listing.blob && listing.commit == commit) cache.mark_absent(commit, path);
  return std::move(listing.blob);
}

bool FileFetcher::fetch(const std::string& commit, const std::string& path, const OnGrowth& on_growth) {
  if (cache.has(commit, path)) return true;
  const std::optional<BlobId> blob = locate(commit, path);
  if (!blob) return false;
  cache.add(commit, path, *blob, watcher,
            [&](PartialBlob& partial) { remote.download(commit, file, partial, on_growth); });
  return true;
}

void FileFetcher::require(const std::string& commit, const std::string& path, const OnGrowth& on_growth) {
  if (!fetch(commit, path, on_growth)) refuse("the repository has no {} at commit {}", path, commit);
}

}  // namespace unspool::hub
