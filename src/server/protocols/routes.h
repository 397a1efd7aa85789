#pragma once

#include <string_view>

#include "server/protocols/body.h"
#include "server/protocols/host.h"
#include "server/protocols/plan.h"
#include "server/protocols/registry.h"

/// Each translates one kind of call, and throws InputError for a bad one.
namespace unspool::server {

Plan openai_completions(const Host& host, const Body& body);
Answer openai_models(const Registry& registry);
Outcome openai_model(const Registry& registry, std::string_view name);

/// OpenAI's protocol with FauxPilot's defaults, for an editor.
Plan copilot_completions(const Host& host, const Body& body);
Answer copilot_token(const Host& host, const Caller& caller);

Plan chat_completions(const Host& host, const Body& body);
Plan openai_responses(const Host& host, const Body& body);
Plan anthropic_messages(const Host& host, const Body& body);
Answer anthropic_count_tokens(const Host& host, const Body& body);

TextPlan openai_embeddings(const Host& host, const Body& body);
TextPlan rerank(const Host& host, const Body& body);

Answer tokenize(const Host& host, const Body& body);
Answer detokenize(const Host& host, const Body& body);
Answer tokenizer_info(const Host& host);

Plan infill(const Host& host, const Body& body);

Plan tabby_completions(const Host& host, const Body& segments, const Body& body);
Answer tabby_health(const Host& host);

Answer health(const Registry& registry);

}  // namespace unspool::server
