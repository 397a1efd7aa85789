#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/template.h"
#include "jinja/values/value.h"

namespace unspool::jinja {

/// A string being built, with marks on its untrusted bytes. Every new string is made here, so none can lose them.
class Text : public Object {
 public:
  void append(std::string_view bytes, bool untrusted);
  void append(const Value& string);
  void reserve(size_t size);

  Value finish(bool markup = false) &&;
  Rendered release() && { return {std::move(bytes_), std::move(marks_)}; }

  /// Calls `visit(bytes, untrusted)` for each stretch of `string` that is all trusted or all untrusted.
  template <class Visit>
  static void for_each_run(const Value& string, const Visit& visit);

  /// A plain string of both. It extends `left` in place where it can, so `out = out + piece` takes linear time.
  static Value concatenate(const Value& left, const Value& right);

 private:
  std::string bytes_;
  std::vector<Range> marks_;
};

template <class Visit>
void Text::for_each_run(const Value& string, const Visit& visit) {
  const std::string_view bytes = string.bytes();
  if (bytes.empty()) return;
  if (!string.object() || string.is_untrusted()) return visit(bytes, string.is_untrusted());
  const Text& owner = string.as<Text>();
  const std::string_view all = owner.bytes_;
  auto at = static_cast<size_t>(bytes.data() - all.data());
  const size_t end = at + bytes.size();
  // By index, because `visit` may append to the owner.
  auto i = static_cast<size_t>(
      std::partition_point(owner.marks_.begin(), owner.marks_.end(), [&](const Range& m) { return m.end <= at; }) -
      owner.marks_.begin());
  for (; at < end && i < owner.marks_.size() && owner.marks_[i].begin < end; ++i) {
    const Range mark{std::max(at, owner.marks_[i].begin), std::min(end, owner.marks_[i].end)};
    spend(1);
    if (at < mark.begin) visit(all.substr(at, mark.begin - at), false);
    visit(all.substr(mark.begin, mark.end - mark.begin), true);
    at = mark.end;
  }
  if (at < end) visit(all.substr(at, end - at), false);
}

/// Whether the value is untrusted, or is a string with an untrusted part.
bool has_untrusted(const Value& value);

}  // namespace unspool::jinja
