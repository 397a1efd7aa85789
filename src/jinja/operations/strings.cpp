#include "jinja/operations/strings.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/utf8.h"
#include "jinja/values/characters.h"
#include "jinja/values/containers.h"
#include "jinja/values/function.h"
#include "jinja/values/text.h"

namespace unspool::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// How many bytes at one end are characters that `accepts` accepts.
template <class Accepts>
size_t run_size(std::string_view bytes, bool from_end, const Accepts& accepts) {
  size_t size = 0;
  while (size < bytes.size()) {
    const std::string_view rest = bytes.substr(from_end ? 0 : size, bytes.size() - size);
    const text::Character next = from_end ? text::last_character(rest) : text::first_character(rest);
    if (!accepts(next.code, rest.substr(from_end ? rest.size() - next.size : 0, next.size))) break;
    size += next.size;
  }
  spend(1 + size / 8);
  return size;
}

size_t space_size(std::string_view bytes, bool from_end, bool space = true) {
  return run_size(bytes, from_end, [&](char32_t code, std::string_view) { return is_space(code) == space; });
}

// Removes `size` bytes from one end of `string`, and returns them.
Value take_end(Value& string, size_t size, bool from_end) {
  const size_t total = string.bytes().size();
  const size_t cut = from_end ? total - size : size;
  Value taken = from_end ? string.window(cut, total) : string.window(0, cut);
  string = from_end ? string.window(0, cut) : string.window(cut, total);
  return taken;
}

}  // namespace

size_t count_characters(std::string_view bytes) {
  spend_on_bytes(bytes.size());
  return bytes.size() - static_cast<size_t>(std::count_if(bytes.begin(), bytes.end(), text::is_continuation_byte));
}

size_t character_offset(std::string_view bytes, int64_t index) {
  const bool from_end = index < 0;
  const size_t size = run_size(bytes, from_end, [&](char32_t, std::string_view) {
    if (index == 0) return false;
    index += from_end ? 1 : -1;
    return true;
  });
  return from_end ? bytes.size() - size : size;
}

size_t find_bytes(std::string_view bytes, std::string_view wanted, size_t from) {
  if (wanted.empty()) return from;
  if (wanted.size() > bytes.size() - from) return kNowhere;
  // Unlike string_view::find(), memmem() takes linear time.
  const auto* found = static_cast<const char*>(memmem(&bytes[from], bytes.size() - from, wanted.data(), wanted.size()));
  const size_t at = found != nullptr ? static_cast<size_t>(found - bytes.data()) : kNowhere;
  spend_on_bytes(std::min(at, bytes.size()) - from + wanted.size());
  return at;
}

size_t find_last_bytes(std::string_view bytes, std::string_view wanted) {
  for (size_t end = bytes.size() + 1; end-- > wanted.size();) {
    spend(wanted.size() / 32 + (end % 8 == 0 ? 1 : 0));
    if (bytes.substr(0, end).ends_with(wanted)) return end - wanted.size();
  }
  return kNowhere;
}

Value strip(const Value& string, const Value* characters, bool left, bool right) {
  const bool listed = given(characters);
  const std::string_view list = listed ? characters->bytes() : "";
  const auto unwanted = [&](char32_t code, std::string_view character) {
    return listed ? find_bytes(list, character) != kNowhere : is_space(code);
  };
  const std::string_view bytes = string.bytes();
  const size_t begin = left ? run_size(bytes, false, unwanted) : 0;
  return string.window(begin, bytes.size() - (right ? run_size(bytes.substr(begin), true, unwanted) : 0));
}

Value split(const Value& string, const Value* separator, int64_t most, bool from_end) {
  List parts;
  Value rest = string;
  const auto may_split = [&] { return most < 0 || parts.size() < static_cast<size_t>(most); };
  if (given(separator)) {
    const std::string_view wanted = separator->bytes();
    if (wanted.empty()) refuse("the separator is empty");
    while (may_split()) {
      const size_t at = from_end ? find_last_bytes(rest.bytes(), wanted) : find_bytes(rest.bytes(), wanted);
      if (at == kNowhere) break;
      parts.push(take_end(rest, from_end ? rest.bytes().size() - at - wanted.size() : at, from_end));
      take_end(rest, wanted.size(), from_end);
    }
    parts.push(rest);
  } else {
    while (true) {
      take_end(rest, space_size(rest.bytes(), from_end), from_end);
      if (rest.bytes().empty()) break;
      parts.push(
          take_end(rest, may_split() ? space_size(rest.bytes(), from_end, false) : rest.bytes().size(), from_end));
    }
  }
  if (!from_end) return std::move(parts).finish();
  List in_order;
  for (size_t i = parts.size(); i-- > 0;) in_order.push(parts[i]);
  return std::move(in_order).finish();
}

Value split_lines(const Value& string, bool keep_ends) {
  List lines;
  const std::string_view bytes = string.bytes();
  for (size_t begin = 0; begin < bytes.size();) {
    const size_t end = begin + run_size(bytes.substr(begin), false,
                                        [](char32_t code, std::string_view) { return !is_line_break(code); });
    const std::string_view rest = bytes.substr(end);
    const size_t next = end + (rest.starts_with("\r\n") ? 2 : character_offset(rest, 1));
    lines.push(string.window(begin, keep_ends ? next : end));
    begin = next;
  }
  return std::move(lines).finish();
}

Value replace(const Value& string, const Value& old, const Value& replacement, int64_t most) {
  const std::string_view bytes = string.bytes();
  const std::string_view wanted = old.bytes();
  if (!replacement.is(Kind::kString)) replacement.refuse_as("a string");
  Text out;
  size_t copied = 0;
  for (size_t from = 0; most != 0 && from <= bytes.size(); most -= most > 0 ? 1 : 0) {
    const size_t at = find_bytes(bytes, wanted, from);
    if (at == kNowhere) break;
    out.append(string.window(copied, at));
    out.append(replacement);
    copied = at + wanted.size();
    // An empty string matches between all characters.
    from = wanted.empty() ? at + std::max(character_offset(bytes.substr(at), 1), size_t{1}) : copied;
  }
  out.append(string.window(copied, bytes.size()));
  return std::move(out).finish(string.is_markup());
}

}  // namespace unspool::jinja
