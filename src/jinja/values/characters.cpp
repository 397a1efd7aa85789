#include "jinja/values/characters.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <array>
#include <string>

#include "base/utf8.h"
#include "jinja/values/text.h"

namespace unspool::jinja {
namespace {

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }
char32_t simple_lower(char32_t code) { return static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code))); }
char32_t simple_upper(char32_t code) { return static_cast<char32_t>(utf8proc_toupper(static_cast<int32_t>(code))); }

[[noreturn]] void refuse_case(char32_t code) {
  unsupported(fmt::format("the case of U+{:04X}", static_cast<uint32_t>(code)));
}

enum class Casing : uint8_t { kNone, kLower, kUpper, kTitle };

Casing casing(char32_t code) {
  const utf8proc_category_t group = category(code);
  if (group == UTF8PROC_CATEGORY_LT) return Casing::kTitle;
  if (group == UTF8PROC_CATEGORY_LU || simple_lower(code) != code) return Casing::kUpper;
  if (group == UTF8PROC_CATEGORY_LL || simple_upper(code) != code || code == 0xAA || code == 0xBA)
    return Casing::kLower;
  // Unicode gives some of these a case through a property that utf8proc lacks. Those of Thai and Japanese have none.
  const bool caseless = code == 0xE46 || (code >= 0x3000 && code < 0x3100);
  if ((group == UTF8PROC_CATEGORY_LM && !caseless) || (code >= 0x1F130 && code <= 0x1F189)) refuse_case(code);
  return Casing::kNone;
}

bool ignores_case(char32_t code) {
  const utf8proc_category_t group = category(code);
  return group == UTF8PROC_CATEGORY_MN || group == UTF8PROC_CATEGORY_ME || group == UTF8PROC_CATEGORY_CF ||
         group == UTF8PROC_CATEGORY_LM || group == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A")
                 .find(code) != std::u32string_view::npos;
}

bool cased_neighbour(std::string_view side, bool before) {
  while (!side.empty()) {
    spend(1);
    const text::Character next = before ? text::last_character(side) : text::first_character(side);
    if (!ignores_case(next.code)) return casing(next.code) != Casing::kNone;
    side = side.substr(before ? 0 : next.size, side.size() - next.size);
  }
  return false;
}

void append_lower(std::string& out, char32_t code, std::string_view before, std::string_view after) {
  if (code == 0x130) {
    out += "i\u0307";
  } else if (code == 0x3A3 && cased_neighbour(before, true) && !cased_neighbour(after, false)) {
    text::append_character(out, 0x3C2);
  } else {
    text::append_character(out, simple_lower(code));
  }
}

// The characters whose capitals are several, such as the sharp s, are those that fold to several.
void append_upper(std::string& out, char32_t code, bool title) {
  std::array<int32_t, 4> folded{};
  int boundary = 0;
  const auto signed_code = static_cast<int32_t>(code);
  const auto count = utf8proc_decompose_char(signed_code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, &boundary);
  if (count < 2 || category(code) == UTF8PROC_CATEGORY_LU) {
    return text::append_character(out,
                                  title ? static_cast<char32_t>(utf8proc_totitle(signed_code)) : simple_upper(code));
  }
  if (title && folded[0] >= 0x80) refuse_case(code);
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    const auto part = static_cast<char32_t>(folded.at(i));
    text::append_character(out, title && i > 0 ? part : simple_upper(part));
  }
}

bool has_only(std::string_view bytes, Casing wanted) {
  bool found = false;
  while (!bytes.empty()) {
    spend(1);
    const text::Character next = text::first_character(bytes);
    const Casing own = casing(next.code);
    if (own != Casing::kNone && own != wanted) return false;
    found = found || own == wanted;
    bytes.remove_prefix(next.size);
  }
  return found;
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32);
  return category(code) == UTF8PROC_CATEGORY_ZS || is_line_break(code);
}

bool is_line_break(char32_t code) {
  return (code >= 10 && code <= 13) || (code >= 28 && code <= 30) || code == 0x85 || code == 0x2028 || code == 0x2029;
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code <= '~';
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_SO;
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_decimal(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }

bool is_digit(char32_t code) {
  if (category(code) == UTF8PROC_CATEGORY_NO) unsupported("isdigit() of a superscript, fraction or the like");
  return is_decimal(code);
}

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || (category(code) >= UTF8PROC_CATEGORY_ND && category(code) <= UTF8PROC_CATEGORY_NO);
}

bool is_lower(std::string_view bytes) { return has_only(bytes, Casing::kLower); }
bool is_upper(std::string_view bytes) { return has_only(bytes, Casing::kUpper); }

Value change_case(const Value& string, Case wanted) {
  const std::string_view all = string.bytes();
  spend(all.size() / 4);
  Text out;
  size_t at = 0;
  bool in_word = false;
  Text::for_each_run(string, [&](std::string_view run, bool untrusted) {
    std::string changed;
    for (const size_t end = at + run.size(); at < end;) {
      const text::Character next = text::first_character(all.substr(at));
      const bool upper = wanted == Case::kUpper || (wanted != Case::kLower && !in_word);
      if (next.code < 0x80) {
        const char first = upper ? 'a' : 'A';
        changed += all[at] >= first && all[at] < first + 26 ? static_cast<char>(all[at] ^ 0x20) : all[at];
      } else if (upper) {
        append_upper(changed, next.code, wanted != Case::kUpper);
      } else {
        append_lower(changed, next.code, all.substr(0, at), all.substr(at + next.size));
      }
      in_word = wanted != Case::kTitle || casing(next.code) != Casing::kNone;
      at += next.size;
    }
    out.append(changed, untrusted);
  });
  return std::move(out).finish(string.is_markup());
}

}  // namespace unspool::jinja
