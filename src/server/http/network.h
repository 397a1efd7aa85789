#pragma once

// All that the server takes from Asio and Beast. They are slow to compile, so only network.cpp includes them.
// Everything here belongs to the thread that runs the loop, unless it says otherwise.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace unspool::server {

using Task = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Runs tasks until stop(). A task's exception passes through, and run() may then be called again.
  void run();
  void stop();
  /// Any thread may call it. Tasks run in order.
  void post(Task task);

 private:
  friend class Timer;
  friend class Listener;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  /// Replaces the earlier task. One that was replaced or cancelled, or whose timer is gone, never runs.
  void start(double seconds, Task task);
  void cancel();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// A TCP connection that never blocks.
class Socket {
 public:
  Socket(Socket&& other) noexcept;
  ~Socket();

  /// The other end's address.
  const std::string& peer() const;

  /// Both give the count of bytes, which may be 0, or nothing once the other end has gone.
  std::optional<std::size_t> read(std::span<char> buffer);
  std::optional<std::size_t> write(std::string_view bytes);

  /// Each runs its task once, also when the socket fails or is closed.
  void on_readable(Task task);
  void on_writable(Task task);

  void end_output();
  void close();

 private:
  friend class Listener;
  struct Impl;
  explicit Socket(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

class Listener {
 public:
  /// Listens on each address of `host`. Throws InputError for an unknown host or, unless `beyond_loopback`, one that
  /// other machines can reach, and Error where it cannot listen.
  Listener(EventLoop& loop, const std::string& host, int port, bool beyond_loopback);
  ~Listener();

  /// Such as "http://127.0.0.1:5000", with the port that was taken.
  const std::string& url() const;

  /// Accepts until close(). After a failure, such as a lack of descriptors, it pauses.
  void accept(std::function<void(Socket)> on_socket, std::function<void(const std::string&)> on_failure);
  void close();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Reads one request.
class RequestParser {
 public:
  enum class Progress { kNeedsMore, kHead, kComplete, kRefused };

  explicit RequestParser(std::size_t max_body_bytes);
  ~RequestParser();

  /// Takes what it can from the front of `input`. It pauses once, with kHead, before the body.
  Progress parse(std::string& input);

  RequestHead head() const;
  std::size_t body_bytes() const;
  std::string take_body();
  /// After kRefused.
  const Response& why_refused() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace unspool::server
