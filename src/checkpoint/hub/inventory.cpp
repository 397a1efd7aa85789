#include "checkpoint/hub/inventory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <set>
#include <string>
#include <system_error>

#include "base/fail.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/settings.h"

namespace unspool::hub {
namespace {

namespace fs = std::filesystem;

/// The files and links under a folder, which need not exist. Links to folders are not followed.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, ignored)) {
    if (entry.is_symlink(ignored) || !entry.is_directory(ignored)) files.push_back(entry.path());
  }
  return files;
}

/// The files that hold the content of those under a folder, each with its size.
std::map<fs::path, std::uint64_t> contents_under(const fs::path& folder) {
  std::map<fs::path, std::uint64_t> contents;
  for (const fs::path& file : files_under(folder)) {
    std::error_code error;
    const std::uint64_t size = fs::file_size(file, error);
    if (!error) contents[fs::canonical(file, error)] = size;
  }
  return contents;
}

std::set<std::string> commits_in(const RepositoryCache& cache) {
  std::set<std::string> commits;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(cache.folder() / "snapshots", ignored)) {
    if (is_sha1(entry.path().filename().string())) commits.insert(entry.path().filename().string());
  }
  return commits;
}

std::set<std::string> revisions_of(const RepositoryCache& cache, const std::string& commit) {
  std::set<std::string> revisions;
  const fs::path refs = cache.folder() / "refs";
  for (const fs::path& file : files_under(refs)) {
    const std::string revision = file.lexically_relative(refs).string();
    if (cache.commit_of(revision) == commit) revisions.insert(revision);
  }
  return revisions;
}

CachedModel describe_repository(const fs::path& root, const std::string& name) {
  const RepositoryCache cache(root, name);
  CachedModel model{.name = name, .path = cache.folder().string()};
  for (const auto& [file, size] : contents_under(cache.folder())) model.bytes += size;
  for (const std::string& commit : commits_in(cache)) {
    if (!cache.has_model(commit)) continue;
    const std::set<std::string> revisions = revisions_of(cache, commit);
    if (revisions.empty()) model.revisions.push_back(commit);
    model.revisions.insert(model.revisions.end(), revisions.begin(), revisions.end());
  }
  std::ranges::sort(model.revisions);
  return model;
}

/// Says whether any other commit remains.
bool remove_revision(const RepositoryCache& cache, const std::string& revision) {
  const std::string commit = cache.commit_of(revision).value_or("");
  if (!commits_in(cache).contains(commit)) refuse_param("model", "the cache has no such revision");
  for (const std::string& other : revisions_of(cache, commit)) {
    if (other == revision || commit == revision) fs::remove(cache.folder() / "refs" / other);
  }
  if (!revisions_of(cache, commit).empty()) return true;

  const auto contents = contents_under(cache.snapshot(commit));
  fs::remove_all(cache.snapshot(commit));
  fs::remove_all(cache.folder() / ".no_exist" / commit);
  const auto kept = contents_under(cache.folder() / "snapshots");
  for (const fs::path& blob : files_under(cache.folder() / "blobs")) {
    const fs::path content = fs::weakly_canonical(blob);
    if (contents.contains(content) && !kept.contains(content)) fs::remove(blob);
  }
  return !commits_in(cache).empty();
}

/// huggingface_hub keeps large files in blobs/XX/HASH for all repositories, and lists the links to each in HASH.refs.
void remove_if_unshared(const fs::path& root, const fs::path& content) {
  const fs::path manifest = content.string() + ".refs";
  if (content.parent_path().parent_path() != fs::weakly_canonical(root / "blobs") || !fs::exists(manifest)) return;
  const CacheFile lock(content.string() + ".lock");
  Watcher patient({});
  lock.lock(patient);
  std::ifstream links(manifest);
  for (std::string link; std::getline(links, link);) {
    if (fs::weakly_canonical(root / link) == content) return;
  }
  if (!links.eof()) return;
  fs::remove(content);
  fs::remove(manifest);
}

std::uint64_t remove_from(const fs::path& root, const ModelName& name, bool whole) {
  const RepositoryCache cache(root, name.repository);
  if (fs::is_symlink(cache.folder())) {
    refuse_param("model", "{} is a link to {}, which is not the cache's to delete", cache.folder().string(),
                 fs::read_symlink(cache.folder()).string());
  }
  if (!fs::is_directory(cache.folder())) refuse_param("model", "the cache {} has no such model", root.string());
  std::list<CacheFile> locks;
  for (const fs::path& file : files_under(cache.locks())) {
    if (!locks.emplace_back(file).try_lock()) fail("another process is downloading it");
  }

  const auto contents = contents_under(cache.folder());
  if (whole || !remove_revision(cache, name.revision)) {
    // The refs go first, so that an interrupted removal leaves nothing that passes for a model.
    fs::remove_all(cache.folder() / "refs");
    fs::remove_all(cache.folder());
    fs::remove_all(cache.locks());
  }
  std::uint64_t freed = 0;
  for (const auto& [content, size] : contents) {
    remove_if_unshared(root, content);
    if (!fs::exists(content)) freed += size;
  }
  return freed;
}

}  // namespace

std::vector<CachedModel> list_repositories() {
  constexpr std::string_view kStart = "models--";
  const fs::path root = Settings::from_environment().cache;
  std::vector<CachedModel> models;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, error)) {
    std::string name = entry.path().filename().string();
    if (std::error_code ignored; !name.starts_with(kStart) || !entry.is_directory(ignored)) continue;
    name.erase(0, kStart.size());
    if (const std::size_t dashes = name.find("--"); dashes != std::string::npos) name.erase(dashes, 1)[dashes] = '/';
    if (is_repository(name)) models.push_back(describe_repository(root, name));
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot read {}: {}", root.string(), error.message());
  std::ranges::sort(models, {}, &CachedModel::name);
  return models;
}

std::uint64_t remove_repository(std::string_view model) {
  const ModelName name = ModelName::parse(model);
  try {
    return remove_from(Settings::from_environment().cache, name, model == name.repository);
  } catch (const InputError& error) {
    refuse_param(error.param(), "cannot remove {}: {}", model, error.what());
  } catch (const Error& error) {
    fail("cannot remove {}: {}", model, error.what());
  } catch (const fs::filesystem_error& error) {
    fail("cannot remove {}: {}: {}", model, error.path1().string(), error.code().message());
  }
}

}  // namespace unspool::hub
