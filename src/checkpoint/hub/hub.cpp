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
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/remote.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/hub/watcher.h"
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
constexpr std::array kTokenizerModels{"source.spm", "spiece.model", "merges.txt"};

/// Brings one revision of one repository into the cache.
class Resolver {
 public:
  Resolver(ModelName name, const Options& options)
      : name_(std::move(name)),
        options_(options),
        files_(options.files),
        watcher_(options.on_progress),
        cache_(settings_.cache, name_.repository),
        remote_(settings_, name_.repository, watcher_) {}

  /// The file that was last asked about or downloaded, or empty.
  const std::string& file() const { return file_; }

  fs::path resolve() {
    const std::optional<std::string> cached = cache_.commit_of(name_.revision);
    const bool may_use_cached = settings_.offline || !options_.needs_hub;
    if (cached && may_use_cached && is_usable(*cached, files_)) return cache_.snapshot(refresh(*cached));
    if (settings_.offline) {
      fail("there is no such folder, the cache {} has no complete copy, and HF_HUB_OFFLINE forbids a download",
           settings_.cache.string());
    }
    return cache_.snapshot(download(find_commit()));
  }

 private:
  const char* first_file() const { return files_ == Files::kModel ? kConfig : kTokenizer; }

  bool is_usable(const std::string& commit, Files files) const {
    return files == Files::kTokenizer ? has_tokenizer(commit) : cache_.has_model(commit);
  }

  bool has_tokenizer(const std::string& commit) const {
    const auto has = [&](const char* file) { return cache_.has(commit, file); };
    return has(kTokenizer) || std::ranges::any_of(kTokenizerModels, has);
  }

  // With a usable copy at hand, the hub gets one short chance to name a newer commit.
  std::string refresh(const std::string& cached) {
    if (settings_.offline || !cache_.writable()) return cached;
    patience_ = Patience::kBrief;
    std::string commit = cached;
    try {
      if (!is_sha1(name_.revision)) commit = find_commit();
      if (commit != cached) patience_ = Patience::kFull;
      return download(commit);
    } catch (const Cancelled&) {
      throw;
    } catch (const Unreachable&) {
      return cached;
    } catch (const Error&) {
      if (commit != cached) throw;
      return cached;
    }
  }

  std::string find_commit() {
    Listing listing = look_up(name_.revision, first_file());
    // A bare 404 names no commit.
    if (listing.commit.empty() && files_ == Files::kTokenizer) listing = look_up(name_.revision, kConfig);
    if (listing.commit.empty()) remote_.refuse_as_unknown();
    if (!listing.blob && files_ == Files::kModel) refuse("the repository has no {}", kConfig);
    return listing.commit;
  }

  std::string download(const std::string& commit) {
    if (files_ == Files::kModel) {
      require(commit, kConfig);
      // The weights come last, so that a snapshot that has them has everything.
      const std::vector<std::string> weights = missing_weights(commit);
      fetch(commit, kGenerationConfig);
      fetch_tokenizer(commit);
      if (!weights.empty() && options_.before_weights) options_.before_weights(cache_.snapshot(commit));
      for (const std::string& file : weights) require(commit, file);
    } else {
      fetch_tokenizer(commit);
      if (!has_tokenizer(commit)) {
        refuse("the repository has no {}, and none of {}", kTokenizer, fmt::join(kTokenizerModels, ", "));
      }
    }
    // The revision moves only now, and never from a whole model to a mere tokenizer: what ran offline still does.
    const std::optional<std::string> previous = cache_.commit_of(name_.revision);
    if (files_ == Files::kModel || !previous || !is_usable(*previous, Files::kModel)) {
      cache_.set_commit_of(name_.revision, commit, watcher_);
    }
    return commit;
  }

  void fetch_tokenizer(const std::string& commit) {
    for (const char* file : kTokenizerConfigs) fetch(commit, file);
    for (const char* file : kChatTemplates) fetch(commit, file);
    for (const std::string& file : versioned_tokenizers(commit)) fetch(commit, file);
    // Marian's tokenizer does not read tokenizer.json.
    const bool is_marian = cache_.has(commit, "source.spm") || locate(commit, "source.spm");
    if (!is_marian && fetch(commit, kTokenizer)) return;
    for (const char* file : kTokenizerParts) fetch(commit, file);
    for (const char* file : kTokenizerModels) fetch(commit, file);
    if (is_marian) fetch(commit, kTokenizer);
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
      if (listing.is_index() ? fetch(commit, file) : locate(commit, file).has_value()) {
        return cache_.files_of(commit, listing);
      }
    }
    refuse("the repository {}", kNoWeights);
  }

  void require(const std::string& commit, const std::string& file) {
    if (!fetch(commit, file)) refuse("the repository has no {} at commit {}", file, commit);
  }

  bool fetch(const std::string& commit, const std::string& file) {
    if (cache_.has(commit, file)) return true;
    const std::optional<BlobId> blob = locate(commit, file);
    if (!blob) return false;
    cache_.add(commit, file, *blob, watcher_, [&](PartialBlob& partial) { remote_.download(commit, file_, partial); });
    return true;
  }

  std::optional<BlobId> locate(const std::string& commit, const std::string& file) {
    if (cache_.known_absent(commit, file)) return std::nullopt;
    Listing listing = look_up(commit, file);
    // A bare 404 may come from a proxy, so it is not kept: the Python tools would believe it for ever.
    if (!listing.blob && listing.commit == commit) cache_.mark_absent(commit, file);
    return std::move(listing.blob);
  }

  Listing look_up(const std::string& revision, const std::string& file) {
    file_ = file;
    watcher_.report({.file = file_});
    return remote_.look_up(revision, file, patience_);
  }

  Settings settings_ = Settings::from_environment();
  ModelName name_;
  const Options& options_;
  Files files_;
  Watcher watcher_;
  RepositoryCache cache_;
  RemoteRepository remote_;
  Patience patience_ = Patience::kFull;
  std::string file_;
};

}  // namespace

fs::path resolve(std::string_view model, const Options& options) {
  std::error_code status;
  if (fs::exists(model, status)) return model;
  if (status == std::errc::permission_denied && model.starts_with('/')) {
    refuse_param("model", "cannot open {}: {}", model, status.message());
  }
  Resolver resolver(ModelName::parse(model), options);
  const auto subject = [&] { return resolver.file().empty() ? std::string() : resolver.file() + " of "; };
  try {
    return resolver.resolve();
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
