#pragma once

// The ways back of the three chat protocols.

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "server/protocols/host.h"
#include "server/protocols/plan.h"

namespace unspool::server {

struct ChatShape {
  bool stream = false;
  bool shows_reasoning = true;
  bool include_usage = false;

  Plan plan(Request request, std::unique_ptr<Responder> responder) const {
    Plan made{.responder = std::move(responder), .pace = stream ? Plan::Pace::kStreamed : Plan::Pace::kAtEnd};
    made.requests.push_back(std::move(request));
    return made;
  }
};

/// What a response repeats of its request.
struct ResponsesEcho {
  struct Function {
    std::string space;
    std::string name;
    /// It takes plain text, which the model writes as the one argument `input`.
    bool is_custom = false;
  };

  /// Fields of the response, as JSON without the braces.
  std::string fields;
  /// By the name that the model knows.
  std::map<std::string, Function> functions;
};

std::unique_ptr<Responder> chat_responder(const Host& host, const ChatShape& shape);
std::unique_ptr<Responder> responses_responder(const Host& host, const ChatShape& shape, ResponsesEcho echo);
std::unique_ptr<Responder> anthropic_responder(const Host& host, const ChatShape& shape);

}  // namespace unspool::server
