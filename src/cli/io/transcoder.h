#pragma once

#include <iconv.h>

#include <memory>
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
  void open();

  std::string pending_;
  /// 0 until the encoding is known.
  std::size_t unit_bytes_ = 0;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
};

}  // namespace unspool::cli
