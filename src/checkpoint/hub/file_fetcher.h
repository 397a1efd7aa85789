#pragma once

#include <optional>
#include <string>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/remote.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/hub/watcher.h"

namespace unspool::hub {

/// Brings single files of one repository into the cache.
struct FileFetcher {
  FileFetcher(ModelName model, const Options& wanted);

  bool may_use_cached() const { return settings.offline || !options.needs_hub; }
  /// Throws where nothing may be downloaded.
  void expect_online() const;

  Listing look_up(const std::string& revision, const std::string& path);
  /// Nothing for an absent file.
  std::optional<BlobId> locate(const std::string& commit, const std::string& path);
  /// Says whether the file exists.
  bool fetch(const std::string& commit, const std::string& path, const OnGrowth& on_growth = {});
  void require(const std::string& commit, const std::string& path, const OnGrowth& on_growth = {});

  Settings settings = Settings::from_environment();
  ModelName name;
  const Options& options;
  Watcher watcher;
  RepositoryCache cache;
  RemoteRepository remote;
  RemoteRepository::Patience patience = RemoteRepository::Patience::kFull;
  /// The file that was last asked about or downloaded, or empty.
  std::string file;
};

}  // namespace unspool::hub
