#pragma once

#include <string>
#include <string_view>

#include "base/utf8.h"
#include "jinja/values/text.h"
#include "jinja/values/value.h"

namespace unspool::jinja {

/// Python's str() and repr().
void append_str(Text& out, const Value& value);
void append_repr(Text& out, const Value& value);
/// str(), except that a Markup stays one.
Value to_string(const Value& value);
/// markupsafe's escape(), which gives a Markup.
Value escape_html(const Value& value);

/// The repr() of an int or a float.
std::string number_text(const Value& number);
/// `\xhh`, `\uhhhh` or `\Uhhhhhhhh`.
std::string python_escape(char32_t code);

/// Appends a string, with `escape(code)` in place of each character that `needs_escape(code)`.
template <class NeedsEscape, class Escape>
void append_escaped(Text& out, const Value& string, const NeedsEscape& needs_escape, const Escape& escape) {
  Text::for_each_run(string, [&](std::string_view run, bool untrusted) {
    spend(run.size() / 8);
    size_t copied = 0;
    for (size_t at = 0; at < run.size();) {
      const text::Character next = text::first_character({run.data() + at, run.size() - at});
      if (needs_escape(next.code)) {
        out.append(run.substr(copied, at - copied), untrusted);
        out.append(escape(next.code), untrusted);
        copied = at + next.size;
      }
      at += next.size;
    }
    out.append(run.substr(copied), untrusted);
  });
}

}  // namespace unspool::jinja
