#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/hub/blob.h"
#include "checkpoint/hub/watcher.h"
#include "checkpoint/weight_listing.h"

namespace unspool::hub {

/// The files and links under a folder, which need not exist. Links to folders are not followed.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder);

/// One repository's part of the Hugging Face cache, in huggingface_hub's layout:
///
///     models--OWNER--NAME/blobs/HASH               content
///                         snapshots/COMMIT/FILE    a link to a blob
///                         refs/REVISION            the commit that a branch or tag last named
///                         .no_exist/COMMIT/FILE    a file known to be absent
///     .locks/models--OWNER--NAME/HASH.lock
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, std::string repository);

  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& locks() const { return locks_; }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  bool has(const std::string& commit, const std::string& file) const;
  /// Whether the weights that a reader of the snapshot would choose are all there.
  bool has_weights(const std::string& commit) const;
  bool has_model(const std::string& commit) const { return has(commit, "config.json") && has_weights(commit); }
  /// The files that hold the tensors. An index must be in the snapshot.
  std::vector<std::string> files_of(const std::string& commit, const WeightListing& listing) const;
  /// The paths of a snapshot's GGUF models, and of those that have all their parts.
  std::vector<std::string> gguf_models(const std::string& commit) const;
  std::vector<std::string> whole_gguf_models(const std::string& commit) const;
  bool writable() const;

  /// Those that have a snapshot.
  std::set<std::string> commits() const;
  /// The branches and tags that name it.
  std::set<std::string> revisions_of(const std::string& commit) const;
  /// The revision's commit. For a branch or tag, then those that none names, the last changed first.
  std::vector<std::string> commits_for(const std::string& revision) const;
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit, Watcher& watcher) const;

  bool known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  /// Puts a file into a snapshot. Where its content is not cached, `download` is called to complete it.
  void add(const std::string& commit, const std::string& file, const BlobId& id, Watcher& watcher,
           const std::function<void(PartialBlob&)>& download) const;

 private:
  void create() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace unspool::hub
