#pragma once

// Downloads models from the Hugging Face hub, into the cache that the Python tools use too.
//
// hub.cpp and GgufResolver decide which files are needed, and FileFetcher gets each: RemoteRepository (remote.h) asks
// the hub through HttpClient (http.h), PartialBlob (blob.h) writes the download and checks its hash, and
// RepositoryCache (cache.h) puts it in its place. inventory.h lists and removes what is there.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace unspool::hub {

enum class Files {
  kModel,      ///< config.json and the weights, with the tokenizer and generation_config.json if present.
  kTokenizer,  ///< The configs, and tokenizer.json or the files of an older kind of tokenizer.
};

/// The state of one file's download.
struct Progress {
  std::string_view file;
  std::uint64_t done_bytes = 0;
  /// 0 until the size is known: while the hub is asked about the file, or another process downloads it.
  std::uint64_t total_bytes = 0;
};

/// Called on the caller's thread, several times a second for as long as resolve() waits for anything.
/// Returning false makes resolve() throw Error; the next attempt resumes what was downloaded.
using ProgressCallback = std::function<bool(const Progress&)>;

struct Options {
  Files files = Files::kModel;
  ProgressCallback on_progress;
  /// Sees the folder once it has all but the weights, and throws to spare their download.
  std::function<void(const std::filesystem::path&)> before_weights;
  /// Sees a cached copy before it stands in for the hub, if nothing tells whether the repository has a modules.json,
  /// which transformers leaves out. It throws to refuse the copy.
  std::function<void(const std::filesystem::path&)> on_unknown_modules;
  /// A cached copy does not stand in where the hub fails.
  bool needs_hub = false;
  /// Sees the start of a GGUF file while much is still to come, and throws to spare that. It says whether the start
  /// held all the keys, which under Files::kTokenizer ends the download: resolve() then gives an empty path.
  std::function<bool(const std::filesystem::path&)> on_gguf_head;
};

/// Gives the local folder or GGUF file of `model`. A path that exists is returned as it is. Anything else must be a hub
/// name, `[owner/]name[:tag][@revision]`, whose files are downloaded into the Hugging Face cache unless
/// they are there already. docs/hub.md lists the environment variables that are read.
/// Throws InputError for a model that does not exist or cannot be used, and Error for network and disk failures.
std::filesystem::path resolve(std::string_view model, const Options& options = {});

}  // namespace unspool::hub
