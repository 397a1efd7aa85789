#include "checkpoint/hub/hub.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/json.h"
#include "checkpoint/hub/file_fetcher.h"
#include "checkpoint/hub/gguf_resolver.h"
#include "checkpoint/weight_listing.h"

namespace unspool::hub {
namespace {

namespace fs = std::filesystem;
using Patience = RemoteRepository::Patience;

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
/// Only tokenizer.json or a file of the last list makes a tokenizer, so those are fetched last.
constexpr std::array kTokenizerConfigs{kConfig, kTokenizerConfig, "special_tokens_map.json", "added_tokens.json"};
constexpr std::array kChatTemplates{"chat_template.jinja", "additional_chat_templates/tool_use.jinja",
                                    "chat_template.json"};
constexpr std::array kTokenizerParts{"vocab.json", "target_vocab.json", "target.spm"};
constexpr std::array kTokenizerModels{"source.spm", "spiece.model", "merges.txt", "vocab.txt"};
/// sentence-transformers' files. The first lists the modules, each of which may have a folder.
constexpr const char* kModules = "modules.json";
constexpr std::array kSentenceConfigs{"sentence_bert_config.json", "config_sentence_transformers.json"};

/// The repository is there, but has no weights or tokenizer of transformers'.
class NoCheckpoint : public InputError {
 public:
  explicit NoCheckpoint(const std::string& lack) : InputError("the repository " + lack) {}
};

/// Brings one revision of one repository into the cache.
class Resolver {
 public:
  explicit Resolver(FileFetcher& fetcher) : fetcher_(fetcher) {}

  fs::path resolve() {
    if (!name_.tag.empty()) return GgufResolver(fetcher_).resolve().value_or(fs::path());
    const std::optional<std::string> cached = cache_.commit_of(name_.revision);
    if (cached && fetcher_.may_use_cached() && is_usable(*cached, files_)) return cache_.snapshot(refresh(*cached));
    return resolve_either_kind();
  }

 private:
  const char* first_file() const { return files_ == Files::kModel ? kConfig : kTokenizer; }

  /// GGUF files serve where the repository has nothing else.
  fs::path resolve_either_kind() {
    GgufResolver gguf(fetcher_);
    std::optional<fs::path> copy = gguf.cached();
    if (copy && (fetcher_.settings.offline || !cache_.writable())) return *copy;
    fetcher_.expect_online();
    std::string commit;
    try {
      if (copy) fetcher_.patience = Patience::kBrief;
      commit = find_commit();
      fetcher_.patience = Patience::kFull;
      return cache_.snapshot(download(commit));
    } catch (const NoCheckpoint&) {
      copy = gguf.resolve();
      if (!copy) throw;
    } catch (const Cancelled&) {
      throw;
    } catch (const Error&) {
      if (!copy || !commit.empty()) throw;
    }
    return *copy;
  }

  bool is_usable(const std::string& commit, Files files) const {
    return files == Files::kTokenizer ? has_tokenizer(commit) : cache_.has_model(commit);
  }

  bool has_tokenizer(const std::string& commit) const {
    const auto has = [&](const char* file) { return cache_.has(commit, file); };
    return has(kTokenizer) || std::ranges::any_of(kTokenizerModels, has);
  }

  // With a usable copy at hand, the hub gets one short chance to name a newer commit.
  std::string refresh(const std::string& cached) {
    if (fetcher_.settings.offline || !cache_.writable()) return stand_in(cached);
    fetcher_.patience = Patience::kBrief;
    std::string commit = cached;
    try {
      if (!is_sha1(name_.revision)) commit = find_commit();
      if (commit != cached) fetcher_.patience = Patience::kFull;
      return download(commit);
    } catch (const Cancelled&) {
      throw;
    } catch (const Unreachable&) {
      return stand_in(cached);
    } catch (const Error&) {
      if (commit != cached) throw;
      return stand_in(cached);
    }
  }

  std::string stand_in(const std::string& commit) const {
    const auto& check = fetcher_.options.on_unknown_modules;
    if (check && files_ == Files::kModel && !cache_.has(commit, kModules) && !cache_.known_absent(commit, kModules)) {
      check(cache_.snapshot(commit));
    }
    return commit;
  }

  std::string find_commit() {
    Listing listing = fetcher_.look_up(name_.revision, first_file());
    // A bare 404 names no commit.
    if (listing.commit.empty() && files_ == Files::kTokenizer) listing = fetcher_.look_up(name_.revision, kConfig);
    if (listing.commit.empty()) fetcher_.remote.refuse_as_unknown();
    if (!listing.blob && files_ == Files::kModel) throw NoCheckpoint(fmt::format("has no {}", kConfig));
    return listing.commit;
  }

  std::string download(const std::string& commit) {
    if (files_ == Files::kModel) {
      fetcher_.require(commit, kConfig);
      // The weights come last, so that a snapshot that has them has everything.
      const std::vector<std::string> weights = missing_weights(commit);
      fetch(commit, kGenerationConfig);
      fetch_modules(commit);
      fetch_tokenizer(commit);
      if (!weights.empty() && fetcher_.options.before_weights) fetcher_.options.before_weights(cache_.snapshot(commit));
      for (const std::string& file : weights) fetcher_.require(commit, file);
    } else {
      fetch_tokenizer(commit);
      if (!has_tokenizer(commit)) {
        throw NoCheckpoint(fmt::format("has no {}, and none of {}", kTokenizer, fmt::join(kTokenizerModels, ", ")));
      }
    }
    // The revision moves only now, and never from a whole model to a mere tokenizer: what ran offline still does.
    const std::optional<std::string> previous = cache_.commit_of(name_.revision);
    if (files_ == Files::kModel || !previous || !is_usable(*previous, Files::kModel)) {
      cache_.set_commit_of(name_.revision, commit, fetcher_.watcher);
    }
    return commit;
  }

  void fetch_tokenizer(const std::string& commit) {
    for (const char* file : kTokenizerConfigs) fetch(commit, file);
    for (const char* file : kChatTemplates) fetch(commit, file);
    for (const std::string& file : versioned_tokenizers(commit)) fetch(commit, file);
    // Marian's tokenizer does not read tokenizer.json.
    const bool is_marian = cache_.has(commit, "source.spm") || fetcher_.locate(commit, "source.spm");
    if (!is_marian && fetch(commit, kTokenizer)) return;
    for (const char* file : kTokenizerParts) fetch(commit, file);
    for (const char* file : kTokenizerModels) fetch(commit, file);
    if (is_marian) fetch(commit, kTokenizer);
  }

  /// The list comes after the configs, whose absence would otherwise pass for a choice.
  void fetch_modules(const std::string& commit) {
    if (!cache_.has(commit, kModules) && !fetcher_.locate(commit, kModules)) return;
    for (const char* file : kSentenceConfigs) fetch(commit, file);
    fetch(commit, kModules);
    for (const auto& [folder, has_weights] : module_folders(commit)) {
      fetch(commit, folder + "/config.json");
      if (has_weights && !fetch(commit, folder + "/model.safetensors")) fetch(commit, folder + "/pytorch_model.bin");
    }
  }

  /// Those of the modules that have files, and whether these include weights.
  std::vector<std::pair<std::string, bool>> module_folders(const std::string& commit) const try {
    std::vector<std::pair<std::string, bool>> folders;
    for (const Json& module : read_json_file(cache_.snapshot(commit) / kModules)) {
      const std::string path = module.value("path", "");
      const std::string type = module.value("type", "");
      if (is_plain_name(path) && !type.ends_with("Normalize")) folders.emplace_back(path, type.ends_with("Dense"));
    }
    return folders;
  } catch (const std::exception&) {
    return {};  // The model's reader reports a broken list.
  }

  /// The files that stand in for tokenizer.json in some releases of transformers.
  std::vector<std::string> versioned_tokenizers(const std::string& commit) const try {
    if (!cache_.has(commit, kTokenizerConfig)) return {};
    const Json config = read_json_file(cache_.snapshot(commit) / kTokenizerConfig);
    std::vector<std::string> files;
    if (!config.contains("fast_tokenizer_files")) return files;
    for (const Json& file : config["fast_tokenizer_files"]) {
      const auto* name = file.get_ptr<const std::string*>();
      if (name != nullptr && name->starts_with("tokenizer.") && is_plain_name(*name)) files.push_back(*name);
    }
    return files;
  } catch (const InputError&) {
    return {};  // The tokenizer's reader reports a broken config.
  }

  std::vector<std::string> missing_weights(const std::string& commit) {
    if (cache_.has_weights(commit)) return {};
    for (const WeightListing& listing : kWeightListings) {
      const std::string file(listing.file);
      if (listing.is_index() ? fetch(commit, file) : fetcher_.locate(commit, file).has_value()) {
        return cache_.files_of(commit, listing);
      }
    }
    throw NoCheckpoint(std::string(kNoWeights));
  }

  bool fetch(const std::string& commit, const std::string& file) { return fetcher_.fetch(commit, file); }

  FileFetcher& fetcher_;
  const ModelName& name_ = fetcher_.name;
  const RepositoryCache& cache_ = fetcher_.cache;
  Files files_ = fetcher_.options.files;
};

}  // namespace

fs::path resolve(std::string_view model, const Options& options) {
  std::error_code status;
  if (fs::exists(model, status)) return model;
  if (status == std::errc::permission_denied && model.starts_with('/')) {
    refuse_param("model", "cannot open {}: {}", model, status.message());
  }
  FileFetcher fetcher(ModelName::parse(model), options);
  const auto subject = [&] { return fetcher.file.empty() ? std::string() : fetcher.file + " of "; };
  try {
    return Resolver(fetcher).resolve();
  } catch (const Cancelled&) {
    throw;
  } catch (const InputError& error) {
    refuse_param(error.param(), "{}: {}", model, error.what());
  } catch (const Error& error) {
    fail("cannot get {}{}: {}", subject(), model, error.what());
  } catch (const fs::filesystem_error& error) {
    fail("cannot get {}{}: cannot write {}: {}", subject(), model, error.path1().string(), error.code().message());
  }
}

}  // namespace unspool::hub
