#pragma once

#include <span>
#include <string>
#include <vector>

#include "prompt/chat/template_traits.h"

namespace unspool::text {

/// What goes around the JSON of calls that are written as a reply's text.
struct CallMarkers {
  std::string opening;
  /// Where there is one, each call has its own pair. Otherwise the calls are one list.
  std::string closing;
};

/// The same conversation in a shape that the template writes out whole. One that has such a shape stays as it is, and
/// nothing moves past a reply, so that a longer conversation starts with the same prompt.
std::vector<Message> repair_conversation(std::span<const Message> messages, const TemplateTraits& traits,
                                         const CallMarkers& markers);

}  // namespace unspool::text
