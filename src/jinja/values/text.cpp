#include "jinja/values/text.h"

namespace unspool::jinja {

void Text::reserve(size_t size) {
  if (size <= bytes_.capacity()) return;
  size = std::max(size, 2 * bytes_.capacity());
  charge.add(size - bytes_.capacity());
  bytes_.reserve(size);
}

void Text::append(std::string_view bytes, bool untrusted) {
  if (bytes.empty()) return;
  spend_on_bytes(bytes.size());
  const size_t begin = bytes_.size();
  reserve(begin + bytes.size());
  bytes_.append(bytes);
  if (!untrusted) return;
  if (marks_.empty() || marks_.back().end != begin) {
    charge.add(2 * sizeof(Range));
    marks_.push_back({begin, begin});
  }
  marks_.back().end = bytes_.size();
}

void Text::append(const Value& string) {
  for_each_run(string, [&](std::string_view run, bool untrusted) { append(run, untrusted); });
}

Value Text::finish(bool markup) && {
  const auto owner = std::make_shared<Text>(std::move(*this));
  return Value::string(owner->bytes_, owner).with_markup(markup);
}

Value Text::concatenate(const Value& left, const Value& right) {
  const std::string_view head = left.bytes();
  const std::string_view tail = right.bytes();
  if (tail.empty()) return left.with_markup(false);
  if (head.empty()) return right.with_markup(false);
  const size_t size = head.size() + tail.size();
  if (left.object() && !left.is_untrusted()) {
    // Other windows see no change, and the bytes do not move.
    Text& owner = left.as<Text>();
    if (head.data() + head.size() == owner.bytes_.data() + owner.bytes_.size() &&
        tail.size() <= owner.bytes_.capacity() - owner.bytes_.size()) {
      owner.append(right);
      return Value::string({head.data(), size}, left.object());
    }
  }
  Text out;
  out.reserve(size + size / 2 + 32);
  out.append(left);
  out.append(right);
  return std::move(out).finish();
}

bool has_untrusted(const Value& value) {
  bool found = value.is_untrusted();
  if (value.is(Kind::kString)) {
    Text::for_each_run(value, [&](std::string_view, bool untrusted) { found = found || untrusted; });
  }
  return found;
}

}  // namespace unspool::jinja
