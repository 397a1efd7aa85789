#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace unspool::server {

/// A growing suggestion, which ends before a line after its first that is indented too little. A space and a tab each
/// count one, and a blank line counts as it stands.
class IndentedText {
 public:
  explicit IndentedText(std::size_t indent) : indent_(indent) {}

  void add(std::string_view more) {
    for (const char byte : more) {
      if (cut_) return;
      if (missing_ > 0 && byte != ' ' && byte != '\t') {
        text_.resize(line_);
        cut_ = true;
        return;
      }
      text_ += byte;
      if (missing_ > 0) --missing_;
      if (byte != '\n') continue;
      line_ = text_.size();
      missing_ = indent_;
    }
  }

  const std::string& text() const { return text_; }
  /// How much of the text can no longer be cut.
  std::size_t settled() const { return missing_ > 0 ? line_ : text_.size(); }
  bool has_newline() const { return line_ > 0; }
  bool cut() const { return cut_; }

 private:
  std::size_t indent_;
  std::string text_;
  /// Where the last line starts, and how much indent it still needs.
  std::size_t line_ = 0;
  std::size_t missing_ = 0;
  bool cut_ = false;
};

}  // namespace unspool::server
