#include "server/http/network.h"

// Asio 1.74 uses std::exchange without including it.
#include <utility>
//
#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <limits>
#include <list>
#include <set>

#include "base/fail.h"
#include "base/lower_case.h"

namespace unspool::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

// With one type of handler, and the loop's own executor, each of Asio's operations is compiled once.
using Handler = std::function<void(const ErrorCode&)>;
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<tcp, Executor>;
using TcpAcceptor = asio::basic_socket_acceptor<tcp, Executor>;
using SteadyClock = std::chrono::steady_clock;

constexpr double kAcceptPauseSeconds = 0.1;

Handler whatever_happens(Task task) {
  return [task = std::move(task)](const ErrorCode&) { task(); };
}

std::optional<std::size_t> transferred(std::size_t bytes, const ErrorCode& error) {
  if (!error || error == asio::error::would_block || error == asio::error::interrupted) return bytes;
  return std::nullopt;
}

std::string name_of(const tcp::endpoint& endpoint) {
  const std::string address = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? '[' + address + ']' : address, endpoint.port());
}

ErrorCode listen_on(TcpAcceptor& acceptor, const tcp::endpoint& endpoint) {
  ErrorCode error;
  acceptor.open(endpoint.protocol(), error);
  if (!error) acceptor.set_option(TcpAcceptor::reuse_address(true), error);
  if (!error && endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false), error);
  if (!error) acceptor.non_blocking(true, error);
  if (!error) acceptor.bind(endpoint, error);
  if (!error) acceptor.listen(TcpAcceptor::max_listen_connections, error);
  return error;
}

std::string copy_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

struct EventLoop::Impl {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> work{context.get_executor()};
};

EventLoop::EventLoop() : impl_(std::make_unique<Impl>()) {}
EventLoop::~EventLoop() = default;
void EventLoop::run() { impl_->context.run(); }
void EventLoop::stop() { impl_->context.stop(); }
void EventLoop::post(Task task) { asio::post(impl_->context, std::move(task)); }

struct Timer::Impl {
  explicit Impl(asio::io_context& context) : timer(context) {}

  asio::basic_waitable_timer<SteadyClock, asio::wait_traits<SteadyClock>, Executor> timer;
  // Asio cannot withdraw a handler that is already due, so the handler does not own the task.
  std::shared_ptr<Task> task;
};

Timer::Timer(EventLoop& loop) : impl_(std::make_unique<Impl>(loop.impl_->context)) {}
Timer::~Timer() = default;

void Timer::start(double seconds, Task task) {
  impl_->task = std::make_shared<Task>(std::move(task));
  impl_->timer.expires_after(std::chrono::duration_cast<SteadyClock::duration>(std::chrono::duration<double>(seconds)));
  impl_->timer.async_wait(whatever_happens([weak = std::weak_ptr(impl_->task)] {
    if (const auto due = weak.lock()) (*due)();
  }));
}

void Timer::cancel() {
  impl_->task.reset();
  impl_->timer.cancel();
}

struct Socket::Impl {
  explicit Impl(const Executor& executor) : socket(executor) {}

  TcpSocket socket;
  std::string peer;
};

Socket::Socket(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Socket::Socket(Socket&& other) noexcept = default;
Socket::~Socket() = default;
const std::string& Socket::peer() const { return impl_->peer; }

std::optional<std::size_t> Socket::read(std::span<char> buffer) {
  ErrorCode error;
  const std::size_t bytes = impl_->socket.read_some(asio::buffer(buffer.data(), buffer.size()), error);
  return transferred(bytes, error);
}

std::optional<std::size_t> Socket::write(std::string_view bytes) {
  ErrorCode error;
  const std::size_t written = impl_->socket.write_some(asio::buffer(bytes.data(), bytes.size()), error);
  return transferred(written, error);
}

void Socket::on_readable(Task task) {
  impl_->socket.async_wait(TcpSocket::wait_read, whatever_happens(std::move(task)));
}

void Socket::on_writable(Task task) {
  impl_->socket.async_wait(TcpSocket::wait_write, whatever_happens(std::move(task)));
}

void Socket::end_output() {
  ErrorCode ignored;
  impl_->socket.shutdown(TcpSocket::shutdown_send, ignored);
}

void Socket::close() {
  ErrorCode ignored;
  impl_->socket.close(ignored);
}

struct Listener::Impl {
  struct Port {
    explicit Port(EventLoop& loop) : acceptor(loop.impl_->context), pause(loop) {}

    TcpAcceptor acceptor;
    Timer pause;
  };

  void await(Port& port) {
    if (!port.acceptor.is_open()) return;
    port.acceptor.async_wait(TcpAcceptor::wait_read, whatever_happens([this, &port] { accept_one(port); }));
  }

  void accept_one(Port& port) {
    if (!port.acceptor.is_open()) return;
    auto client = std::make_unique<Socket::Impl>(port.acceptor.get_executor());
    tcp::endpoint peer;
    ErrorCode error;
    port.acceptor.accept(client->socket, peer, error);
    if (!transferred(0, error) && error != asio::error::connection_aborted) {
      port.pause.start(kAcceptPauseSeconds, [this, &port] { await(port); });
      return on_failure(error.message());
    }
    await(port);
    if (!error) client->socket.non_blocking(true, error);
    if (!error) client->socket.set_option(tcp::no_delay(true), error);
    if (error) return;
    client->peer = peer.address().to_string();
    on_socket(Socket(std::move(client)));
  }

  std::list<Port> ports;
  std::string url;
  std::function<void(Socket)> on_socket;
  std::function<void(const std::string&)> on_failure;
};

Listener::Listener(EventLoop& loop, const std::string& host, int port, bool beyond_loopback)
    : impl_(std::make_unique<Impl>()) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  ErrorCode error;
  asio::ip::basic_resolver<tcp, Executor> resolver(loop.impl_->context);
  std::set<asio::ip::address> addresses;
  for (const auto& entry : resolver.resolve(bracketed ? host.substr(1, host.size() - 2) : host, "0",
                                            asio::ip::resolver_base::numeric_service, error)) {
    addresses.insert(entry.endpoint().address());
  }
  if (addresses.empty()) refuse_param("host", "cannot find the host \"{}\": {}", host, error.message());
  if (!beyond_loopback && !std::ranges::all_of(addresses, &asio::ip::address::is_loopback)) {
    refuse_param("host",
                 "anyone who can reach {} could use the model; give keys with --api-key-file, or allow it with "
                 "--no-api-key",
                 host);
  }

  for (const asio::ip::address& address : addresses) {
    const tcp::endpoint endpoint(address, static_cast<std::uint16_t>(port));
    TcpAcceptor& acceptor = impl_->ports.emplace_back(loop).acceptor;
    error = listen_on(acceptor, endpoint);
    if (error == asio::error::address_in_use) {
      fail("cannot listen on {}: the port is in use; stop what holds it, or choose another --port", name_of(endpoint));
    }
    if (error) {
      // localhost names ::1 even where IPv6 is off.
      impl_->ports.pop_back();
      continue;
    }
    port = acceptor.local_endpoint().port();
    if (impl_->url.empty()) impl_->url = "http://" + name_of(acceptor.local_endpoint());
  }
  if (impl_->ports.empty()) fail("cannot listen on {}, port {}: {}", host, port, error.message());
}

Listener::~Listener() = default;
const std::string& Listener::url() const { return impl_->url; }

void Listener::accept(std::function<void(Socket)> on_socket, std::function<void(const std::string&)> on_failure) {
  impl_->on_socket = std::move(on_socket);
  impl_->on_failure = std::move(on_failure);
  for (Impl::Port& port : impl_->ports) impl_->await(port);
}

void Listener::close() {
  ErrorCode ignored;
  for (Impl::Port& port : impl_->ports) port.acceptor.close(ignored);
}

struct RequestParser::Impl {
  Progress refuse_with(int status, std::string_view code, std::string_view message) {
    why_refused = refusal(status, code, message);
    return Progress::kRefused;
  }

  Progress refuse_body() {
    return refuse_with(413, "body_too_large", fmt::format("the body is over the limit of {} bytes", max_body_bytes));
  }

  /// Takes the head or one piece of the body. Gives nothing where parsing can go on.
  std::optional<Progress> step(std::string_view& input) {
    const bool in_head = !parser.is_header_done();
    if (!in_head && parser.content_length().value_or(0) > max_body_bytes) return refuse_body();
    if (parser.is_done()) return Progress::kComplete;
    // Beast's own limit forgets the lines that it has taken, and leaves out chunks' lines and trailers.
    const std::size_t room = kMaxHeadBytes - (in_head ? head_bytes : 0);
    const std::string_view window = input.substr(0, room);
    ErrorCode error = http::error::need_more;
    const std::size_t used = window.empty() ? 0 : parser.put(asio::buffer(window.data(), window.size()), error);
    input.remove_prefix(used);
    if (in_head) head_bytes += used;

    if (error == http::error::need_more) {
      if (used > 0 && !input.empty()) return std::nullopt;
      if (window.size() < room) return Progress::kNeedsMore;
      return refuse_with(431, "head_too_large",
                         fmt::format("the headers are over the limit of {} bytes", kMaxHeadBytes));
    }
    if (error == http::error::body_limit) return refuse_body();
    if (error) return refuse_with(400, "bad_http", fmt::format("the request is not valid HTTP/1: {}", error.message()));
    if (parser.get().body().size() > max_body_bytes) return refuse_body();
    if (in_head && parser.is_header_done()) return Progress::kHead;
    return std::nullopt;
  }

  http::request_parser<http::string_body> parser;
  std::size_t max_body_bytes = 0;
  std::size_t head_bytes = 0;
  Response why_refused;
};

RequestParser::RequestParser(std::size_t max_body_bytes) : impl_(std::make_unique<Impl>()) {
  impl_->max_body_bytes = max_body_bytes;
  impl_->parser.header_limit(2 * kMaxHeadBytes);
  // Beast would refuse before it gives the head, and the log and the reply need that.
  impl_->parser.body_limit(std::numeric_limits<std::uint64_t>::max());
}

RequestParser::~RequestParser() = default;

RequestParser::Progress RequestParser::parse(std::string& input) {
  std::string_view rest = input;
  std::optional<Progress> progress;
  while (!progress) progress = impl_->step(rest);
  input.erase(0, input.size() - rest.size());
  return *progress;
}

RequestHead RequestParser::head() const {
  const auto& message = impl_->parser.get();
  RequestHead head{.method = copy_of(message.method_string()),
                   .target = copy_of(message.target()),
                   .is_http_1_0 = message.version() == 10,
                   .keep_alive = impl_->parser.keep_alive(),
                   .has_body = !impl_->parser.is_done()};
  for (const auto& field : message) {
    head.headers.emplace_back(lower_case(copy_of(field.name_string())), copy_of(field.value()));
  }
  return head;
}

std::size_t RequestParser::body_bytes() const { return impl_->parser.get().body().size(); }
std::string RequestParser::take_body() { return std::move(impl_->parser.get().body()); }
const Response& RequestParser::why_refused() const { return impl_->why_refused; }

}  // namespace unspool::server
