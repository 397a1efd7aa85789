#include "server/http/connection.h"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace unspool::server {
namespace {

/// The most that is read at once, and that is kept of requests which follow the one being answered.
constexpr std::size_t kReadBytes = 64 << 10;
/// All request bodies in memory may together take this many times the limit for one.
constexpr std::size_t kLargestBodies = 64;
constexpr double kLingerSeconds = 5;

double milliseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace

/// A request on its way through the service, which may outlive the connection.
struct Connection::Work {
  explicit Work(std::atomic<std::size_t>& body_bytes) : all_bytes(body_bytes) {}
  ~Work() { hold(0); }

  /// Sets this request's share of the bodies in memory, and returns the new total of all requests.
  std::size_t hold(std::size_t bytes) { return all_bytes += bytes - std::exchange(held_bytes, bytes); }

  /// Makes the reply, unless there is one, and polls it.
  void run(const Service& service) {
    try {
      if (!reply) {
        taken = Clock::now();
        reply = service.handle({method, path, body, caller});
      }
      reply->poll(output);
    } catch (const std::exception&) {
      reply.reset();  // Out of memory, since any other failure becomes the reply.
    }
  }

  std::atomic<std::size_t>& all_bytes;
  std::size_t held_bytes = 0;
  std::string method, path, body;
  Caller caller;
  std::optional<Clock::time_point> taken;
  std::optional<Reply> reply;
  std::string output;
};

Connection::Connection(Socket socket, Surroundings& surroundings)
    : socket_(std::move(socket)), surroundings_(surroundings), timer_(surroundings.loop) {}

Task Connection::task(void (Connection::*method)()) {
  return [self = shared_from_this(), method] {
    if (self->state_ != State::kClosed) (self.get()->*method)();
  };
}

void Connection::start() {
  socket_.on_readable(task(&Connection::read));
  await_request();
}

void Connection::turn_away(const Response& response) {
  socket_.on_readable(task(&Connection::read));
  turn_ = std::make_unique<Turn>();
  respond(response);
}

void Connection::close_if_idle() {
  if (state_ == State::kIdle || state_ == State::kLingering) close();
}

void Connection::abort() {
  if (turn_ && turn_->summary.status == 0) respond(shutting_down());
  drop(503, "shutting_down");
}

void Connection::await_request() {
  if (is_last_ || surroundings_.site.is_draining()) return linger();
  state_ = State::kIdle;
  timer_.start(surroundings_.limits.idle_seconds, [this] { close(); });
  parse();
}

void Connection::read() {
  std::array<char, kReadBytes> buffer;
  const std::optional<std::size_t> size = socket_.read(buffer);
  if (!size) return drop(kClientLeft, "client_left");
  socket_.on_readable(task(&Connection::read));

  if (state_ == State::kIdle || state_ == State::kReceiving) {
    input_.append(buffer.data(), *size);
    return parse();
  }
  // To stop reading would be to miss the client's leaving. It sends again what a closed connection left unanswered.
  is_last_ |= input_.size() + *size > kReadBytes;
  if (!is_last_) input_.append(buffer.data(), *size);
}

void Connection::parse() {
  const TransportLimits& limits = surroundings_.limits;
  if (state_ == State::kIdle) {
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (input_.empty()) return input_.shrink_to_fit();
    state_ = State::kReceiving;
    turn_ = std::make_unique<Turn>();
    turn_->parser.emplace(limits.body_bytes);
    turn_->work = std::make_shared<Work>(surroundings_.body_bytes);
    timer_.start(limits.client_seconds, [this, seconds = limits.client_seconds] {
      respond(refusal(408, "request_timeout", fmt::format("the request did not arrive within {} s", seconds)));
    });
  }

  using Progress = RequestParser::Progress;
  Progress progress = turn_->parser->parse(input_);
  const bool has_new_head = progress == Progress::kHead;
  if (has_new_head) {
    if (!admit()) return;
    progress = turn_->parser->parse(input_);
  }
  if (progress == Progress::kRefused) return respond(Response(turn_->parser->why_refused()));
  if (!hold_body()) return respond(refusal(503, "overloaded", "too many large requests are arriving at once"));
  if (progress == Progress::kComplete) return dispatch();
  if (has_new_head && turn_->head.header("expect") && !turn_->head.is_http_1_0) {
    constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    if (socket_.write(kContinue) != kContinue.size()) drop(kClientLeft, "client_left");
  }
}

/// Whether the request goes on to its body. Otherwise it has been answered.
bool Connection::admit() {
  turn_->head = turn_->parser->head();
  is_last_ = !turn_->head.keep_alive;
  const std::optional<Response> response = surroundings_.site.answer(turn_->head);
  if (!response) return true;
  // After bad framing nobody knows where the next request starts.
  turn_->has_read_all = !turn_->head.has_body && response->status != 400;
  respond(*response);
  return false;
}

/// Counts the body so far against the memory for all bodies, and returns whether it fits. A small one always does.
bool Connection::hold_body() {
  const std::size_t bytes = turn_->parser->body_bytes();
  return turn_->work->hold(bytes) / kLargestBodies <= surroundings_.limits.body_bytes || bytes <= kReadBytes;
}

void Connection::dispatch() {
  state_ = State::kAnswering;
  timer_.cancel();
  turn_->has_read_all = true;
  turn_->started = Clock::now();
  std::shared_ptr<Work> work = std::move(turn_->work);
  work->method = turn_->head.only_reads() ? "GET" : turn_->head.method;
  work->path = turn_->head.path();
  work->caller = surroundings_.site.caller_of(turn_->head, socket_.peer());
  work->body = turn_->parser->take_body();
  turn_->parser.reset();

  if (!work->body.empty()) return hand_over(work, surroundings_.readers, work->body.size());
  // A health check does not wait behind other people's tokenizing.
  work->run(surroundings_.site.service());
  take_reply(*work);
}

void Connection::hand_over(const std::shared_ptr<Work>& work, Workers& workers, std::size_t bytes) {
  auto run = [work, &service = surroundings_.site.service(), &loop = surroundings_.loop, weak = weak_from_this()] {
    if (weak.expired()) return;
    work->run(service);
    loop.post([work, weak] {
      const auto self = weak.lock();
      if (self && self->turn_) self->take_reply(*work);
    });
  };
  workers.add(std::move(run), bytes);
}

void Connection::take_reply(Work& work) {
  if (!work.reply && turn_->summary.status != 0) return drop(500, "internal_error");
  if (!work.reply) return respond(refusal(500, "internal_error", "the server ran out of memory for the request"));
  if (work.taken) turn_->waited_ms = milliseconds(*work.taken - turn_->started);
  turn_->reply = std::exchange(work.reply, std::nullopt);
  if (work.held_bytes > 0) {
    // The reply keeps the body's text, so that counts until it has ended.
    turn_->work = std::make_shared<Work>(surroundings_.body_bytes);
    turn_->work->held_bytes = std::exchange(work.held_bytes, 0);
  }
  send(std::move(work.output));
}

/// Polls the reply for more of its body. It runs only while no output waits, so what a slow client has not yet taken
/// stays in the engine's stream as tokens, which are smaller than their JSON.
void Connection::pump() {
  if (!turn_ || !turn_->reply) return;
  // A stream that keeps up has a token or two to write. A whole reply or a backlog may have megabytes.
  if (turn_->summary.status == 0 || std::exchange(turn_->fell_behind, false)) {
    const auto work = std::make_shared<Work>(surroundings_.body_bytes);
    const std::size_t bytes = turn_->reply->expected_bytes();
    work->reply = std::exchange(turn_->reply, std::nullopt);
    return hand_over(work, surroundings_.writers, bytes);
  }
  std::string body;
  turn_->reply->poll(body);
  send(std::move(body));
}

void Connection::send(std::string body) {
  const Reply& reply = *turn_->reply;
  if (reply.status() == 0) return flush();

  if (turn_->summary.status == 0) {
    Response response{.status = reply.status(), .content_type = reply.content_type()};
    if (!reply.allow().empty()) response.headers = fmt::format("Allow: {}\r\n", reply.allow());
    if (!reply.streamed()) {
      response.body = std::move(body);
      return respond(std::move(response));
    }
    add_head(response, true);
  }
  if (!body.empty()) output_ += turn_->is_chunked ? fmt::format("{:x}\r\n{}\r\n", body.size(), body) : body;
  turn_->is_complete = reply.done();
  turn_->fell_behind = body.size() > kReadBytes;
  if (turn_->is_complete && turn_->is_chunked) output_ += "0\r\n\r\n";
  flush();
}

void Connection::respond(Response response) {
  response.fit_to(turn_->head);
  state_ = State::kAnswering;
  timer_.cancel();
  turn_->parser.reset();
  turn_->work.reset();
  add_head(response, false);
  if (turn_->head.method != "HEAD") output_ += response.body;
  turn_->is_complete = true;
  flush();
}

void Connection::add_head(const Response& response, bool streamed) {
  const RequestHead& head = turn_->head;
  turn_->summary.status = response.status;
  turn_->summary.error_code = response.error_code;
  turn_->is_chunked = streamed && !head.is_http_1_0;
  is_last_ |= !turn_->has_read_all || surroundings_.site.is_draining() || (streamed && head.is_http_1_0);

  output_ += begin_head(response);
  output_ += surroundings_.site.cors_headers(head);
  if (streamed) output_ += "X-Accel-Buffering: no\r\n";
  if (turn_->is_chunked) output_ += "Transfer-Encoding: chunked\r\n";
  if (!streamed && response.status != 204) output_ += fmt::format("Content-Length: {}\r\n", response.body.size());
  output_ += is_last_ ? "Connection: close\r\n\r\n" : "Connection: keep-alive\r\n\r\n";
}

void Connection::flush() {
  while (sent_ < output_.size()) {
    const std::optional<std::size_t> written = socket_.write(std::string_view(output_).substr(sent_));
    if (!written) return drop(kClientLeft, "client_left");
    if (*written == 0) {
      turn_->fell_behind = true;
      if (!std::exchange(is_blocked_, true)) {
        timer_.start(surroundings_.limits.client_seconds, [this] { drop(kClientLeft, "slow_reader"); });
      }
      return socket_.on_writable(task(&Connection::flush));
    }
    sent_ += *written;
  }
  if (std::exchange(is_blocked_, false)) timer_.cancel();
  output_.clear();
  sent_ = 0;

  if (turn_->is_complete) {
    end_turn();
    output_.shrink_to_fit();
    // Through the loop, so that a long pipeline takes turns with other connections.
    return surroundings_.loop.post(task(&Connection::await_request));
  }
  turn_->reply->on_change([&loop = surroundings_.loop, weak = weak_from_this()] {
    loop.post([weak] {
      if (const auto self = weak.lock()) self->pump();
    });
  });
}

/// Dropping the reply cancels what is left of its work.
void Connection::end_turn() {
  const std::unique_ptr<Turn> turn = std::move(turn_);
  Summary summary = turn->reply ? turn->reply->summary() : Summary{};
  summary.status = turn->summary.status;
  if (!turn->summary.error_code.empty()) summary.error_code = turn->summary.error_code;
  if (summary.first_token_ms > 0) summary.first_token_ms += turn->waited_ms;
  summary.total_ms = milliseconds(Clock::now() - turn->started);
  surroundings_.site.record(socket_.peer(), turn->head, summary);
}

/// Closing with unread input resets the connection, and a client that is still sending would lose the response.
void Connection::linger() {
  if (surroundings_.site.is_draining()) return close();
  state_ = State::kLingering;
  is_last_ = true;
  input_ = std::string();
  socket_.end_output();
  timer_.start(kLingerSeconds, [this] { close(); });
}

/// Closes, and gives this outcome to a request that is under way.
void Connection::drop(int status, std::string_view error_code) {
  if (turn_) {
    turn_->summary.status = status;
    turn_->summary.error_code = error_code;
    end_turn();
  }
  close();
}

void Connection::close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  timer_.cancel();
  socket_.close();
  surroundings_.on_close(*this);
}

}  // namespace unspool::server
