#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "server/http/network.h"
#include "server/options.h"
#include "server/site.h"
#include "server/workers.h"

namespace unspool::server {

class Connection;

/// What all connections share. It outlives them.
struct Surroundings {
  EventLoop& loop;
  Site& site;
  /// They parse and tokenize requests.
  Workers& readers;
  /// They turn tokens into replies, where there may be many at once.
  Workers& writers;
  const TransportLimits& limits;
  std::function<void(Connection&)> on_close;
  /// Of the bodies that are being received or wait for a worker.
  std::atomic<std::size_t> body_bytes = 0;
};

/// One client's requests, one at a time, on the loop's thread. It always waits for input, also while it answers, and so
/// sees at once that the client has left. A pending wait keeps it alive.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Surroundings& surroundings);

  void start();
  /// Starts by sending this and closing, without a look at the request.
  void turn_away(const Response& response);
  /// Closes now, unless a request is under way. The site's draining closes it after that one.
  void close_if_idle();
  /// Ends what is under way with a 503 or, in the middle of a reply, by cutting it short.
  void abort();

 private:
  enum class State { kIdle, kReceiving, kAnswering, kLingering, kClosed };
  using Clock = std::chrono::steady_clock;
  struct Work;

  /// All that lasts for one request.
  struct Turn {
    std::optional<RequestParser> parser;
    RequestHead head;
    bool has_read_all = false;
    std::shared_ptr<Work> work;
    /// Empty while a worker has it.
    std::optional<Reply> reply;
    Clock::time_point started = Clock::now();
    /// From the end of the request until the service took it.
    double waited_ms = 0;
    /// Its status is set once the head of the response is on its way.
    Summary summary;
    bool is_chunked = false;
    bool fell_behind = false;
    /// Whether the end of the response is on its way.
    bool is_complete = false;
  };

  Task task(void (Connection::*method)());
  void await_request();
  void read();
  void parse();
  bool admit();
  bool hold_body();
  void dispatch();
  void hand_over(const std::shared_ptr<Work>& work, Workers& workers, std::size_t bytes);
  void take_reply(Work& work);
  void pump();
  void send(std::string body);
  void respond(Response response);
  void add_head(const Response& response, bool streamed);
  void flush();
  void end_turn();
  void linger();
  void drop(int status, std::string_view error_code);
  void close();

  Socket socket_;
  Surroundings& surroundings_;
  Timer timer_;
  State state_ = State::kIdle;
  std::unique_ptr<Turn> turn_;
  std::string input_, output_;
  std::size_t sent_ = 0;
  bool is_blocked_ = false;
  /// Whether the present request is the connection's last.
  bool is_last_ = false;
};

}  // namespace unspool::server
