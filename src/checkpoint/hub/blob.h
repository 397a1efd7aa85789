#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/hub/watcher.h"

struct evp_md_ctx_st;

namespace unspool::hub {

/// A file's content, as the hub identifies it.
struct BlobId {
  std::string hash;  ///< The SHA-256 of a large file, or git's SHA-1 of a small one.
  std::uint64_t size = 0;
};

/// A file in the cache, open to read and write, and made if absent. Failures throw Error with its path.
class CacheFile {
 public:
  explicit CacheFile(std::filesystem::path path);
  ~CacheFile();
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;

  /// Waits for the same kind of lock that huggingface_hub takes, and holds it until the file is closed.
  void lock(Watcher& watcher) const;
  /// Says whether the lock was free.
  bool try_lock() const;
  std::size_t read(std::uint64_t offset, std::string& buffer) const;
  /// Removes the file where it fails, so that a disk that filled up gets its space back.
  void write(std::uint64_t offset, std::string_view data) const;
  /// Flushes the file to the disk and renames it.
  void publish_as(const std::filesystem::path& target) const;
  const std::filesystem::path& path() const { return path_; }

 private:
  [[noreturn]] void abandon() const;

  std::filesystem::path path_;
  int descriptor_;
};

/// A download in progress: the file `<blob>.incomplete` and the running hash of its content.
class PartialBlob {
 public:
  /// Takes up what an earlier run left. Throws Error where the disk cannot hold the rest.
  PartialBlob(std::filesystem::path target, BlobId id, Watcher& watcher);

  const BlobId& id() const { return id_; }
  std::uint64_t size() const { return size_; }
  const std::filesystem::path& path() const { return file_.path(); }
  void append(std::string_view data);
  /// Moves the file into place if it has the promised hash. Otherwise removes it, and returns false.
  bool finish();

 private:
  std::filesystem::path target_;
  BlobId id_;
  CacheFile file_;
  std::shared_ptr<evp_md_ctx_st> hash_;
  std::uint64_t size_ = 0;
};

}  // namespace unspool::hub
