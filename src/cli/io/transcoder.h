#pragma once

#include <string>
#include <string_view>

namespace unspool::cli {

/// Turns a file in UTF-8, UTF-16 or UTF-32 into UTF-8, piece by piece. What is malformed stays malformed, so that it
/// fails its own line and no other.
class Transcoder {
 public:
  /// An empty piece ends the file.
  std::string push(std::string_view piece);

 private:
  void detect();
  char32_t unit_at(std::size_t offset) const;

  std::string pending_;
  /// 0 until it is known.
  std::size_t unit_bytes_ = 0;
  bool big_endian_ = false;
};

}  // namespace unspool::cli
