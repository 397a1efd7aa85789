#include "checkpoint/hub/inventory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/lower_case.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/gguf_names.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/settings.h"

namespace unspool::hub {
namespace {

namespace fs = std::filesystem;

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

/// What to ask for to get this commit.
std::set<std::string> names_of_commit(const RepositoryCache& cache, const std::string& commit) {
  std::set<std::string> revisions = cache.revisions_of(commit);
  return revisions.empty() ? std::set{commit} : revisions;
}

/// A model for each whole GGUF file, and one for the rest of the repository unless that is only leftovers.
void describe_repository(const fs::path& root, const std::string& name, std::vector<CachedModel>& models) {
  const RepositoryCache cache(root, name);
  auto contents = contents_under(cache.folder());
  CachedModel rest{.name = name, .path = cache.folder().string()};
  std::map<std::string, CachedModel> by_tag;
  for (const std::string& commit : cache.commits()) {
    const std::set<std::string> revisions = names_of_commit(cache, commit);
    if (cache.has_model(commit)) rest.revisions.insert(rest.revisions.end(), revisions.begin(), revisions.end());
    const std::vector<std::string> files = cache.gguf_models(commit);
    for (const std::string& file : cache.whole_gguf_models(commit)) {
      const std::string tagged = fmt::format("{}:{}", name, gguf_tag_of(files, file));
      CachedModel& model = by_tag.try_emplace(tagged, CachedModel{.name = tagged, .path = rest.path}).first->second;
      model.revisions.insert(model.revisions.end(), revisions.begin(), revisions.end());
      for (const std::string& part : gguf_parts_of(file)) {
        std::error_code ignored;
        if (auto content = contents.extract(fs::canonical(cache.snapshot(commit) / part, ignored))) {
          model.bytes += content.mapped();
        }
      }
    }
  }
  bool has_download = false;
  for (const auto& [file, size] : contents) {
    rest.bytes += size;
    has_download = has_download || file.extension() == ".incomplete";
  }
  if (by_tag.empty() || !rest.revisions.empty() || has_download) models.push_back(std::move(rest));
  for (auto& [tag, model] : by_tag) models.push_back(std::move(model));
}

/// Of these contents, deletes the blobs that no snapshot links to.
void remove_unlinked(const RepositoryCache& cache, const std::map<fs::path, std::uint64_t>& contents) {
  const auto kept = contents_under(cache.folder() / "snapshots");
  for (const fs::path& blob : files_under(cache.folder() / "blobs")) {
    const fs::path content = fs::weakly_canonical(blob);
    if (contents.contains(content) && !kept.contains(content)) fs::remove(blob);
  }
}

/// Says whether any other file remains.
bool remove_gguf(const RepositoryCache& cache, const ModelName& name) {
  const auto contents = contents_under(cache.folder() / "snapshots");
  // A tag may also fit another file in another commit, as Q4_0 fits UD-Q4_0.
  std::vector<fs::path> named;
  std::vector<fs::path> fitting;
  for (const std::string& commit : cache.commits()) {
    if (name.has_revision && cache.commit_of(name.revision) != commit) continue;
    const std::vector<std::string> files = cache.gguf_models(commit);
    const std::optional<std::string> model = choose_gguf(files, name.tag);
    if (!model) continue;
    const auto others = std::ranges::count_if(files, [&](const std::string& file) {
      return file != *model && choose_gguf({&file, 1}, name.tag);
    });
    const bool is_named = lower_case(gguf_tag_of(files, *model)) == lower_case(name.tag) || name.tag == *model;
    if (others > 0 && !is_named) {
      refuse_param("model", "{} fits several files: name one of {}", name.tag, gguf_tags_of(files));
    }
    for (const std::string& part : gguf_parts_of(*model)) {
      (is_named ? named : fitting).push_back(cache.snapshot(commit) / part);
    }
  }
  if (named.empty() && fitting.empty()) refuse_param("model", "the cache has no such GGUF file");
  for (const fs::path& file : named.empty() ? fitting : named) fs::remove(file);
  remove_unlinked(cache, contents);
  return !files_under(cache.folder() / "snapshots").empty() || !files_under(cache.folder() / "blobs").empty();
}

/// Says whether any other commit remains.
bool remove_revision(const RepositoryCache& cache, const std::string& revision) {
  const std::string commit = cache.commit_of(revision).value_or("");
  if (!cache.commits().contains(commit)) refuse_param("model", "the cache has no such revision");
  for (const std::string& other : cache.revisions_of(commit)) {
    if (other == revision || commit == revision) fs::remove(cache.folder() / "refs" / other);
  }
  if (!cache.revisions_of(commit).empty()) return true;

  const auto contents = contents_under(cache.snapshot(commit));
  fs::remove_all(cache.snapshot(commit));
  fs::remove_all(cache.folder() / ".no_exist" / commit);
  remove_unlinked(cache, contents);
  return !cache.commits().empty();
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

std::uint64_t remove_from(const fs::path& root, const ModelName& name) {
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
  const bool has_rest =
      name.tag.empty() ? name.has_revision && remove_revision(cache, name.revision) : remove_gguf(cache, name);
  if (!has_rest) {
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
    if (is_repository(name)) describe_repository(root, name, models);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot read {}: {}", root.string(), error.message());
  std::ranges::sort(models, {}, &CachedModel::name);
  for (CachedModel& model : models) std::ranges::sort(model.revisions);
  return models;
}

std::uint64_t remove_repository(std::string_view model) {
  const ModelName name = ModelName::parse(model);
  try {
    return remove_from(Settings::from_environment().cache, name);
  } catch (const InputError& error) {
    refuse_param(error.param(), "cannot remove {}: {}", model, error.what());
  } catch (const Error& error) {
    fail("cannot remove {}: {}", model, error.what());
  } catch (const fs::filesystem_error& error) {
    fail("cannot remove {}: {}: {}", model, error.path1().string(), error.code().message());
  }
}

}  // namespace unspool::hub
