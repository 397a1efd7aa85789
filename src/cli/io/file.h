#pragma once

#include <sys/stat.h>

#include <string>

namespace unspool::cli {

/// An open file, or for "-" a standard stream.
class File {
 public:
  enum class Mode { kRead, kWrite };

  /// Does not truncate. Throws InputError for a bad path, and Error for a full disk.
  File(const std::string& path, Mode mode);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int descriptor() const { return descriptor_; }
  /// For messages.
  const std::string& name() const { return name_; }
  bool is_standard() const { return is_standard_; }
  bool is_regular() const { return S_ISREG(status_.st_mode); }
  bool is_same_file(const File& other) const;
  /// When it was opened.
  bool was_empty() const { return status_.st_size == 0; }

  /// Whether read() would return at once.
  bool is_readable() const { return wait_to_read(0); }
  /// Waits for the next bytes, and gives none at the end.
  std::string read() const;

 private:
  bool wait_to_read(int timeout_ms) const;

  bool is_standard_;
  std::string name_;
  int descriptor_;
  struct stat status_ {};
};

}  // namespace unspool::cli
