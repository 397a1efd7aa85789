#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/utf8.h"

namespace unspool::text {

/// A stretch of text, cut into the words that a model encodes one by one. No word is empty. Its buffers serve from one
/// stretch to the next.
class Words {
 public:
  /// Makes `text` the only word. `starts_input` says that nothing, not even an added token, came before it.
  void assign(std::string_view text, bool starts_input) {
    text_ = text;
    spans_.assign(text.empty() ? 0 : 1, Span{0, text.size()});
    starts_input_ = starts_input;
  }

  /// Says that the stretch goes on from other text, and so is given no leading space.
  void set_continues(bool continues) { continues_ = continues; }
  bool continues() const { return continues_; }

  /// Drops all words but the last.
  void keep_last() { spans_.erase(spans_.begin(), spans_.end() - 1); }

  std::string_view text() const { return text_; }
  std::span<const Span> spans() const { return spans_; }

  /// Calls cut(word, keep) for each word, and replaces it by the spans within it that are passed to keep(span).
  template <class Cut>
  void split(Cut&& cut) {
    next_spans_.clear();
    for (const Span word : spans_) {
      cut(word.of(text_), [&](Span part) {
        if (!part.empty()) next_spans_.push_back({word.begin + part.begin, word.begin + part.end});
      });
    }
    spans_.swap(next_spans_);
    starts_input_ = starts_input_ && !spans_.empty() && spans_[0].begin == 0;
  }

  /// Calls write(word, starts_input, output) for each word, and replaces it by what that appends to the output.
  template <class Write>
  void rewrite(Write&& write) {
    next_text_.clear();
    for (Span& word : spans_) {
      const std::size_t begin = next_text_.size();
      write(word.of(text_), starts_input_ && word.begin == 0, next_text_);
      word = {begin, next_text_.size()};
    }
    text_.swap(next_text_);
  }

 private:
  std::string text_;
  std::vector<Span> spans_;
  bool starts_input_ = false;
  bool continues_ = false;
  std::string next_text_;
  std::vector<Span> next_spans_;
};

}  // namespace unspool::text
