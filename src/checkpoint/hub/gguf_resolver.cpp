#include "checkpoint/hub/gguf_resolver.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "checkpoint/hub/gguf_names.h"

namespace unspool::hub {
namespace {

/// Holds the keys and the list of tensors. Gemma 4's, the longest, take 16 MB.
constexpr std::uint64_t kGgufHeadBytes = std::uint64_t{24} << 20;

/// Ends a download, whose bytes stay for the next.
struct HeadWasEnough : std::exception {};

}  // namespace

// A branch has one commit for all its files. One that was fetched before it moved on lies in an older snapshot.
std::optional<std::filesystem::path> GgufResolver::cached() const {
  if (!fetcher_.may_use_cached()) return std::nullopt;
  const RepositoryCache& cache = fetcher_.cache;
  for (const std::string& commit : cache.commits_for(fetcher_.name.revision)) {
    if (const auto model = choose_gguf(cache.whole_gguf_models(commit), fetcher_.name.tag)) {
      return cache.snapshot(commit) / *model;
    }
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> GgufResolver::resolve() {
  using Patience = RemoteRepository::Patience;
  const ModelName& name = fetcher_.name;
  std::optional<std::filesystem::path> copy = cached();
  const bool is_pinned = is_sha1(name.revision) && !name.tag.empty();
  if (copy && (fetcher_.settings.offline || !fetcher_.cache.writable() || is_pinned)) return copy;
  fetcher_.expect_online();

  // With a usable copy at hand, the hub gets one short chance to name a newer one.
  std::optional<RepositoryFiles> files;
  try {
    fetcher_.file.clear();
    files = fetcher_.remote.list_files(name.revision, copy ? Patience::kBrief : Patience::kFull);
    fetcher_.patience = Patience::kFull;
    if (std::optional<std::filesystem::path> path = download(*files)) return path;
  } catch (const Cancelled&) {
    throw;
  } catch (const Unreachable&) {
    if (!copy) throw;
  } catch (const Error&) {
    if (!copy || (files && !files->commit.empty())) throw;
  }
  return copy;
}

std::optional<std::filesystem::path> GgufResolver::download(const RepositoryFiles& files) {
  const ModelName& name = fetcher_.name;
  const RepositoryCache& cache = fetcher_.cache;
  const std::vector<std::string> models = gguf_models_among(files.paths);
  const std::optional<std::string> model = choose_gguf(models, name.tag);
  if (!model && name.tag.empty()) return std::nullopt;
  if (files.commit.empty()) fail("{} does not list the repository's files", fetcher_.settings.endpoint);
  if (models.empty()) refuse_param("model", "the repository has no GGUF model, so leave out :{}", name.tag);
  if (!model)
    refuse_param("model", "there is no GGUF file for {}; the repository has {}", name.tag, gguf_tags_of(models));

  const std::vector<std::string> parts = gguf_parts_of(*model);
  for (const std::string& part : parts) {
    if (std::ranges::count(files.paths, part) == 0) refuse("the repository has {}, but not {}", *model, part);
  }
  if (!fetch_first(files.commit, parts)) return std::filesystem::path();
  for (const std::string& part : parts) fetcher_.require(files.commit, part);

  // What ran offline still does.
  const std::optional<std::string> previous = cache.commit_of(name.revision);
  if (!previous || !cache.has_model(*previous)) cache.set_commit_of(name.revision, files.commit, fetcher_.watcher);
  return cache.snapshot(files.commit) / *model;
}

bool GgufResolver::fetch_first(const std::string& commit, std::span<const std::string> parts) try {
  const Options& options = fetcher_.options;
  bool is_shown = !options.on_gguf_head;
  const auto show = [&](const std::filesystem::path& head) {
    if (std::exchange(is_shown, true)) return;
    if (options.on_gguf_head(head) && options.files == Files::kTokenizer) throw HeadWasEnough();
  };
  fetcher_.require(commit, parts.front(), [&](const PartialBlob& partial) {
    if (partial.size() >= kGgufHeadBytes && partial.size() < partial.id().size) show(partial.path());
  });
  const auto has = [&](const std::string& part) { return fetcher_.cache.has(commit, part); };
  if (!std::ranges::all_of(parts, has)) show(fetcher_.cache.snapshot(commit) / parts.front());
  return true;
} catch (const HeadWasEnough&) {
  return false;
}

}  // namespace unspool::hub
