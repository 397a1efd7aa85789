#include "checkpoint/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/fail.h"
#include "checkpoint/hub/gguf_names.h"
#include "checkpoint/hub/names.h"

namespace unspool::hub {
namespace {

namespace fs = std::filesystem;

void download_blob(const fs::path& blob, const BlobId& id, Watcher& watcher,
                   const std::function<void(PartialBlob&)>& download) {
  // The second try starts from nothing, in case the fault lay in what an earlier run left.
  for (int attempt = 0; attempt < 2; ++attempt) {
    PartialBlob partial(blob, id, watcher);
    download(partial);
    if (partial.finish()) return;
  }
  fail("the download does not match its checksum {}, twice over; it was discarded", id.hash);
}

}  // namespace

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, ignored)) {
    if (entry.is_symlink(ignored) || !entry.is_directory(ignored)) files.push_back(entry.path());
  }
  return files;
}

RepositoryCache::RepositoryCache(const fs::path& root, std::string repository) {
  if (const std::size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  folder_ = root / ("models--" + repository);
  locks_ = root / ".locks" / folder_.filename();
}

bool RepositoryCache::has(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::is_regular_file(snapshot(commit) / file, ignored);
}

bool RepositoryCache::has_weights(const std::string& commit) const {
  const auto is_there = [&](const std::string& file) { return has(commit, file); };
  try {
    for (const WeightListing& listing : kWeightListings) {
      if (is_there(std::string(listing.file))) return std::ranges::all_of(files_of(commit, listing), is_there);
    }
    return false;
  } catch (const InputError&) {
    return false;  // A later commit may have mended the index.
  }
}

std::vector<std::string> RepositoryCache::files_of(const std::string& commit, const WeightListing& listing) const {
  if (!listing.is_index()) return {std::string(listing.file)};
  return read_shard_names(snapshot(commit) / listing.file, listing.format);
}

std::vector<std::string> RepositoryCache::gguf_models(const std::string& commit) const {
  std::vector<std::string> paths;
  for (const fs::path& file : files_under(snapshot(commit))) paths.push_back(file.lexically_relative(snapshot(commit)));
  return gguf_models_among(paths);
}

std::vector<std::string> RepositoryCache::whole_gguf_models(const std::string& commit) const {
  std::vector<std::string> models = gguf_models(commit);
  const auto is_there = [&](const std::string& part) { return has(commit, part); };
  std::erase_if(models, [&](const std::string& model) { return !std::ranges::all_of(gguf_parts_of(model), is_there); });
  return models;
}

// Python's tools call a repository without this folder corrupt.
void RepositoryCache::create() const { fs::create_directories(folder_ / "snapshots"); }

bool RepositoryCache::writable() const { return ::access(folder_.c_str(), W_OK) == 0; }

std::set<std::string> RepositoryCache::commits() const {
  std::set<std::string> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    if (is_sha1(entry.path().filename().string())) found.insert(entry.path().filename().string());
  }
  return found;
}

std::set<std::string> RepositoryCache::revisions_of(const std::string& commit) const {
  std::set<std::string> revisions;
  const fs::path refs = folder_ / "refs";
  for (const fs::path& file : files_under(refs)) {
    const std::string revision = file.lexically_relative(refs).string();
    if (commit_of(revision) == commit) revisions.insert(revision);
  }
  return revisions;
}

std::vector<std::string> RepositoryCache::commits_for(const std::string& revision) const {
  const std::optional<std::string> own = commit_of(revision);
  if (!own) return {};
  std::vector<std::string> found;
  for (const std::string& commit : commits()) {
    if (!is_sha1(revision) && revisions_of(commit).empty()) found.push_back(commit);
  }
  std::ranges::sort(found, std::greater(), [&](const std::string& commit) {
    std::error_code ignored;
    return fs::last_write_time(snapshot(commit), ignored);
  });
  found.insert(found.begin(), *own);
  return found;
}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

void RepositoryCache::set_commit_of(const std::string& revision, const std::string& commit, Watcher& watcher) const {
  if (commit_of(revision) == commit) return;
  const CacheFile lock(locks_ / "refs.lock");
  lock.lock(watcher);
  // Written outside refs/, where Python's tools would take it for a branch.
  const CacheFile ref(folder_ / "blobs" / "ref.incomplete");
  ref.write(0, commit);
  ref.publish_as(folder_ / "refs" / revision);
}

bool RepositoryCache::known_absent(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  return fs::exists(folder_ / ".no_exist" / commit / file, ignored);
}

void RepositoryCache::mark_absent(const std::string& commit, const std::string& file) const {
  create();
  const CacheFile marker(folder_ / ".no_exist" / commit / file);
}

void RepositoryCache::add(const std::string& commit, const std::string& file, const BlobId& id, Watcher& watcher,
                          const std::function<void(PartialBlob&)>& download) const {
  create();
  const CacheFile lock(locks_ / (id.hash + ".lock"));
  lock.lock(watcher);
  if (has(commit, file)) return;

  const fs::path blob = folder_ / "blobs" / id.hash;
  std::error_code error;
  if (fs::file_size(blob, error) != id.size || error) download_blob(blob, id, watcher, download);

  const fs::path link = snapshot(commit) / file;
  fs::create_directories(link.parent_path());
  fs::remove(link);  // A link whose blob was deleted.
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (error) fs::rename(blob, link);  // A file system without links, such as exFAT.
}

}  // namespace unspool::hub
