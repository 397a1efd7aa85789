// OpenAI's chat completions, whose fields are nearly our own.

#include <utility>

#include "base/fail.h"
#include "server/protocols/routes.h"
#include "server/protocols/routes/chat/chat_request.h"
#include "server/protocols/routes/chat/responders.h"

namespace unspool::server {

Plan chat_completions(const Host& host, const Body& body) {
  constexpr int kMostTopLogprobs = 20;
  Request request = read_chat_completion(host, body);
  const int alternatives = body.integer("top_logprobs").value_or(0);
  if (alternatives < 0 || alternatives > kMostTopLogprobs) {
    body.refuse_type("top_logprobs", fmt::format("from 0 to {}", kMostTopLogprobs));
  }
  if (body.flag("logprobs")) {
    request.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_param("top_logprobs", "top_logprobs needs logprobs to be true");
  }

  const std::optional<Body> stream_options = body.object("stream_options");
  const ChatShape shape{.stream = body.flag("stream"),
                        .shows_reasoning = !body.has("include_reasoning") || body.flag("include_reasoning"),
                        .include_usage = stream_options && stream_options->flag("include_usage")};
  return shape.plan(std::move(request), chat_responder(host, shape));
}

}  // namespace unspool::server
