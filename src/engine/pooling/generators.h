#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace unspool {

/// While it lives, the process knows of an engine that generates, so that bulk work on its device can give way to it.
class GeneratorListing {
 public:
  /// Any thread may call `is_busy`.
  GeneratorListing(std::string device, std::function<bool()> is_busy);
  ~GeneratorListing();
  GeneratorListing(const GeneratorListing&) = delete;
  GeneratorListing& operator=(const GeneratorListing&) = delete;

  static bool any_is_on(std::string_view device);
  static bool any_is_busy_on(std::string_view device);

 private:
  std::string device_;
  std::function<bool()> is_busy_;
};

}  // namespace unspool
