#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/stored_tensor.h"

namespace unspool {

/// A zip file in memory, which must outlive it and its regions. Damage is an InputError.
class ZipArchive {
 public:
  explicit ZipArchive(std::string_view bytes);

  /// Empty for an archive without members.
  std::string first_name() const;
  /// A stored member is read in place. A deflated one is unpacked when it is first read.
  std::optional<FileRegion> find(const std::string& name);

 private:
  class Handle;

  std::size_t size_;
  std::size_t deflated_bytes_ = 0;
  std::shared_ptr<Handle> handle_;
  std::map<std::string, FileRegion> found_;
};

}  // namespace unspool
