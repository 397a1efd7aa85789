#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/hub/file_fetcher.h"

namespace unspool::hub {

/// Brings the one GGUF model that a name's tag means into the cache. Its path is that of its first part.
class GgufResolver {
 public:
  explicit GgufResolver(FileFetcher& fetcher) : fetcher_(fetcher) {}

  /// A whole copy, unless only the hub may answer.
  std::optional<std::filesystem::path> cached() const;
  /// Nothing for a name without a tag whose repository has no such files.
  std::optional<std::filesystem::path> resolve();

 private:
  std::optional<std::filesystem::path> download(const RepositoryFiles& files);
  /// Says whether the caller wants more than the head.
  bool fetch_first(const std::string& commit, std::span<const std::string> parts);

  FileFetcher& fetcher_;
};

}  // namespace unspool::hub
