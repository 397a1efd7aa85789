#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace unspool::cli {

/// New content for a file, which has either all of it or its old content, whenever the process ends. Throws Error.
class Replacement {
 public:
  explicit Replacement(const std::string& path);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void write(std::string_view text);
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  /// Empty once it has taken the file's place.
  std::string copy_path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> copy_{nullptr, std::fclose};
};

}  // namespace unspool::cli
