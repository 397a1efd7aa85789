#pragma once

#include <string_view>

#include "base/json.h"
#include "unspool/request.h"

namespace unspool {

/// Each reads its field in the shape of OpenAI's chat API, and throws InputError, naming the place of a wrong value.
void read_messages(std::string_view name, const OrderedJson& value, Request& to);
void read_tools(std::string_view name, const OrderedJson& value, Request& to);
void read_tool_choice(std::string_view name, const OrderedJson& value, Request& to);
void read_chat_template_kwargs(std::string_view name, const OrderedJson& value, Request& to);

/// Throws InputError where a whole request's chat fields do not go with each other, or with the rest.
void check_chat_fields(const Request& request);

}  // namespace unspool
