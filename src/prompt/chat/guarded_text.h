#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/utf8.h"
#include "jinja/template.h"
#include "unspool/chat.h"

namespace unspool::text {

/// A prompt, with the stretches in which a marker's name is only text.
struct GuardedText {
  std::string text;
  std::vector<Span> untrusted;
};

/// What may be a marker although it came in a message. A role's usual name always may, since templates build markers of
/// it.
struct Exemptions {
  /// Each first text stands in a message for the second, which is trusted.
  std::vector<std::pair<std::string, std::string_view>> placeholders;
  /// In these messages, the tags around the reasoning that a reply starts with.
  std::span<const Message> reasoning_of;
};

GuardedText guard(const jinja::Rendered& rendered, const Exemptions& exemptions);

/// Letters and digits that no client can foresee.
std::string new_placeholder();

/// Ends the text where the last `placeholder` starts, which was written with a space after it. Where the template has
/// trimmed that, the white space before it goes too, as in transformers. Returns false if it is not there.
bool cut_at(jinja::Rendered& rendered, std::string_view placeholder);

}  // namespace unspool::text
