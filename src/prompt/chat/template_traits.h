#pragma once

// Templates drop what they do not know, often without a word. So they are shown conversations whose texts are tags, and
// the tags that come out tell what they keep.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "prompt/chat/renderer.h"

namespace unspool::text {

/// What a template writes out where it stands in the conversation.
struct TemplateTraits {
  bool takes_system = true;
  bool takes_several_systems = true;
  bool takes_later_system = true;
  bool takes_developer = false;
  bool takes_later_developer = false;
  /// Two turns of one role in a row.
  bool takes_repeated_roles = true;
  bool takes_calls = true;
  bool takes_parallel_calls = true;
  bool takes_results = true;
  CallForm form;
  /// The added tokens that it writes as markers, sorted.
  std::vector<TokenId> markers;
  std::optional<TokenId> end_of_turn;
};

TemplateTraits probe_template(const Renderer& renderer, std::string_view source, const Tokenizer& tokenizer);

/// What a template leaves out of a conversation. Reasoning does not count, nor text beside calls: models are trained to
/// do without those.
struct Loss {
  bool has_tools = false;
  bool has_calls = false;
  /// Of the first message whose text is left out.
  std::optional<std::string> role;
};

Loss find_loss(const Renderer& renderer, const Conversation& conversation);

}  // namespace unspool::text
