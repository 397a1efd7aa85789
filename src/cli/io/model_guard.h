#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace unspool::cli {

/// Keeps an output from taking the place of a model's file, under any name.
class ModelGuard {
 public:
  /// To be made before the output is opened. Throws InputError where it is, or would be, a file of any model beside it.
  explicit ModelGuard(const std::string& output);

  /// Throws InputError where the output is a link to a file of the model at this path, or the other way round.
  void operator()(std::string_view model) const;

 private:
  std::string name_;
  std::filesystem::path path_;
};

}  // namespace unspool::cli
