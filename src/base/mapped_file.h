#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace unspool {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// Throws InputError where the path is not a readable file.
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  std::string_view text() const { return {static_cast<const char*>(data_), size_}; }

  /// Takes the pages around a part of bytes() out of this process's resident memory. A later read maps them again.
  void drop_pages(std::span<const std::byte> part) const;

 private:
  std::filesystem::path path_;
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace unspool
