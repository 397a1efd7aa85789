#pragma once

// What the three chat protocols have in common on the way in.

#include <string>
#include <string_view>

#include "server/protocols/body.h"
#include "server/protocols/host.h"
#include "server/protocols/peer_fields.h"

namespace unspool::server {

/// read_request(), with a chat's defaults: the reply may fill the context, and is sampled as the model's files say.
Request read_chat_request(const Host& host, const Body& body, Protocol protocol);

/// The whole request of /v1/chat/completions.
Request read_chat_completion(const Host& host, const Body& body);

/// Gives the template a variable, unless the body's own chat_template_kwargs has it. `json` is the value.
void set_template_variable(const Body& body, std::string_view name, std::string_view json, Request& request);

/// Tells the template what `key` of `holder` says, which is "none" or a word such as "low".
void read_reasoning_effort(const Body& body, const Body& holder, std::string_view key, Request& request);

/// The one name by which the model knows a function, which may lie in a `namespace`.
std::string function_name(std::string_view space, std::string_view name);

/// In the shape of either of OpenAI's protocols. `allowed_tools` removes the others from the request.
void read_openai_tool_choice(const Body& body, Request& request);

/// A string, or parts that are joined by line breaks. Any but text is refused by its type.
std::string read_text_parts(const Body& holder, std::string_view key);

/// Throws InputError, which names the type of a part or an item.
[[noreturn]] void refuse_part(const Body& part);

}  // namespace unspool::server
