#pragma once

#include "server/protocols/body.h"
#include "server/protocols/host.h"

namespace unspool::server {

/// Copilot's is OpenAI's.
enum class Protocol { kOpenAi, kInfill, kTabby, kChat, kResponses, kAnthropic };

/// The server's defaults, overridden by the body's request fields but for the prompt. A field of OpenAI, Anthropic,
/// vLLM, llama.cpp or Tabby that would change the result takes effect, is left for the route to read, or throws an
/// InputError that names it.
Request read_request(const Host& host, const Body& body, Protocol protocol);

}  // namespace unspool::server
