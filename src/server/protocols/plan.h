#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/protocols/failure.h"
#include "unspool/embedding.h"
#include "unspool/request.h"
#include "unspool/stream.h"

namespace unspool::server {

/// Summed over a call's prompts.
struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t generated_tokens = 0;
};

/// A protocol's way back: it turns the engine's events into a body. Any call may throw, which fails the reply.
class Responder {
 public:
  virtual ~Responder() = default;

  /// Comes before the first event of that request.
  virtual void begin(int index, const Request& request, Result head, int choices) = 0;
  /// Only a streamed reply writes here. False ends that request early.
  virtual bool add(int index, const Event& event, std::string& body) = 0;
  virtual void end(const Usage& usage, std::string& body) = 0;
  /// Ends a stream that failed, where the protocol has more to say than the error, and returns whether it did.
  virtual bool fail(const Failure& /*failure*/, std::string& /*body*/) { return false; }
};

/// What a route wants of the engine.
struct Plan {
  enum class Pace {
    kAtEnd,    ///< The events come once their request has ended, which spares a wake-up for each token.
    kWatched,  ///< They come as they are made, but the body is sent whole.
    kStreamed,
  };

  std::vector<Request> requests;
  std::unique_ptr<Responder> responder;
  Pace pace = Pace::kAtEnd;
};

/// What a route wants of an embedding model or a reranker.
struct TextPlan {
  TextRequest request;
  std::function<void(const Embeddings& result, JsonWriter& json)> write;
};

/// A reply that needs no generation.
struct Answer {
  std::string json;
  int status = 200;
  std::string_view error_code;
};

using Outcome = std::variant<Answer, Failure, Plan, TextPlan>;

/// Frames one event of a stream. Copilot takes every line for data, so there are no names or comments.
template <class Write>
void write_event(std::string& body, const Write& write) {
  body += "data: ";
  JsonWriter json(body);
  write(json);
  body += "\n\n";
}

/// For the protocols that name each event, both on a line and as its object's `type`. `write` adds the other fields.
template <class Write>
void write_named_event(std::string& body, std::string_view type, const Write& write) {
  body.append("event: ").append(type) += '\n';
  write_event(body, [&](JsonWriter& json) {
    write(json.begin_object().field("type", type));
    json.end_object();
  });
}

}  // namespace unspool::server
