#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unspool/engine.h"
#include "unspool/request.h"

namespace unspool::server {

/// What one request, and all of them together, may ask for. More is a 400, or a 503 for the queue. Nesting and
/// stop strings have the limits of every request.
struct ServiceLimits {
  /// `n`, `best_of` and `n_cmpl`.
  int choices = 16;
  /// Prompts in one request.
  int prompts = 64;
  /// Prompts that one model has been given and has not finished, running ones too. Clients that have none there
  /// may add an eighth. Texts to embed or rerank count as one for each `prompts` of them.
  int queue = 1024;
  /// Texts to embed or rerank in one request.
  int texts = 2048;
};

struct ServiceOptions {
  /// The name that clients see. Some pick their prompt template from it.
  std::string model_name;
  /// From the flags: a request's own fields beat these, and these beat a route's defaults.
  Request defaults;
  /// The most prompt tokens on the editors' routes. 0 derives it from the model's size and the device.
  int editor_context = 0;
  ServiceLimits limits;
  /// What Copilot's token route hands out to a caller that has no token of its own.
  std::string copilot_token = "unspool";
  /// Lets all clients share cached prompts and drafts.
  bool share_cache = false;
};

struct ServedModel {
  Engine* engine = nullptr;
  /// As ServiceOptions::model_name.
  std::string name;
};

struct ModelLoad {
  std::string_view name;
  const Engine* engine = nullptr;
  /// What counts against ServiceLimits::queue now.
  int queued = 0;
};

/// Who sent a call. The transport decides that, and nothing in the body can.
struct Caller {
  /// Cached prompts and drafts, and a share of the queue, belong to this name.
  std::string client;
  /// What Copilot's plug-in gets in exchange for the caller's key, and then sends in its place.
  std::string copilot_token;
};

/// One HTTP request. The views need only outlive Service::handle().
struct Call {
  /// HEAD is answered like GET, and the transport leaves out the body.
  std::string_view method;
  /// The path. A query is ignored.
  std::string_view target;
  std::string_view body;
  Caller caller;
};

/// For the log and the metrics. It holds nothing that a client wrote.
struct Summary {
  /// Static text from a small set, such as "/v1/engines/{engine}/completions", or "other".
  std::string_view route = "other";
  /// 0 while it is not known.
  int status = 0;
  /// Static text: the `code` of the error that was sent, even within a stream whose status is 200. Otherwise empty.
  std::string_view error_code;
  /// Whether the engine was asked to generate. Otherwise the rest is 0, but for the tokens of texts that were pooled.
  bool generates = false;
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t generated_tokens = 0;
  /// From the start of Service::handle(). 0 where there was no token.
  double first_token_ms = 0;
  /// To the end, or to now.
  double total_ms = 0;
};

class Exchange;
class Registry;

/// The answer to a Call. Nothing here blocks, and one thread at a time may use it. Dropping it cancels its work.
///
///     for (reply.poll(body); !reply.done(); reply.poll(body)) {
///       // Once status() is known, send the head, then send and clear `body`.
///       reply.on_change(wake);  // and wait for it
///     }
class Reply {
 public:
  explicit Reply(std::unique_ptr<Exchange> exchange);
  Reply(Reply&& other) noexcept;
  Reply& operator=(Reply&& other) noexcept;
  ~Reply();

  /// Takes in what the engine has made, and appends what is new of the body, if anything. A failure becomes the reply.
  void poll(std::string& body);
  /// 0 until poll() has met the first token or an error, or the end where the reply is not streamed.
  int status() const;
  /// These three hold once the status is known. A body that is not streamed comes whole, together with the status.
  bool streamed() const;
  std::string_view content_type() const;
  /// The value of the Allow header of a 405, and otherwise empty.
  std::string_view allow() const;
  /// Whether poll() has given all of the body.
  bool done() const;
  /// Roughly how long the body gets, if every choice runs to its limit.
  std::size_t expected_bytes() const;

  /// Calls `wake` once, when poll() may have more: at once on this thread, or later on the engine's. So `wake` must be
  /// quick and must not use the reply. It may still be running while the reply is dropped, so it owns what it uses.
  void on_change(std::function<void()> wake);

  Summary summary() const;

 private:
  std::unique_ptr<Exchange> exchange_;
};

/// Every API route, without sockets. All calls are thread-safe. The engines outlive the service and its replies.
class Service {
 public:
  Service(Engine& engine, const ServiceOptions& options);
  /// With several models, a call's `model` chooses one. Their names must differ.
  Service(std::span<const ServedModel> models, const ServiceOptions& options);
  ~Service();

  /// Parses, tokenizes and queues on the caller's thread, in time that grows with the body. It never waits for the
  /// engine, and a bad call gives a reply, not an exception.
  Reply handle(const Call& call) const;

  /// The most prompt tokens on the editors' routes, as given or derived. It is 0 where no model generates.
  int editor_context() const;
  /// Of all models together.
  int queued() const;
  std::vector<ModelLoad> models() const;

 private:
  std::unique_ptr<Registry> registry_;
};

/// Summary::route for a target, also where the call never reaches a service.
std::string_view route_of(std::string_view target);

inline constexpr std::string_view kJsonContentType = "application/json";

/// `{"error":{"message","type","param","code"}}`, for a transport's own refusals. `code` is a name for programs, such
/// as "invalid_api_key". `message` may hold any bytes. Anthropic's routes, as `target` tells, get their own shape.
std::string error_body(int status, std::string_view code, std::string_view message, std::string_view target = {});
/// The same as the last event of a stream.
std::string error_event(int status, std::string_view code, std::string_view message, std::string_view target);

}  // namespace unspool::server
