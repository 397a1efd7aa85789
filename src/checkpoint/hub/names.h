#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// Every name that becomes part of a path in the cache, or of a URL, is checked here first.
namespace unspool::hub {

struct ModelName {
  std::string repository;
  /// Chooses a GGUF file, unless it is empty.
  std::string tag;
  std::string revision;
  bool has_revision = false;

  /// Reads `[owner/]name[:tag][@revision]`. Throws InputError for anything else, which is taken for a mistyped path.
  static ModelName parse(std::string_view text);
};

/// `[owner/]name`.
bool is_repository(std::string_view text);
/// A file's name that needs no escape, and does not leave its folder.
bool is_plain_name(std::string_view text);
/// Such names, with slashes between them.
bool is_plain_path(std::string_view text);

/// Forty lower-case hex digits: a commit, or git's name for a file's content.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

/// The distinct files that an index names. Throws InputError unless each is a plain file name with this extension.
std::vector<std::string> read_shard_names(const std::filesystem::path& index, std::string_view extension);

}  // namespace unspool::hub
