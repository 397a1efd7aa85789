#include "server/server.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <future>
#include <set>
#include <thread>

#include "server/http/connection.h"

namespace unspool::server {
namespace {

constexpr int kReaderThreads = 4;
constexpr int kWriterThreads = 3;
/// Connections over the limit that may wait to read their 503. More are closed as soon as it is sent.
constexpr std::size_t kMostTurnedAway = 32;
/// For those, and for the model's files, the device and the listeners.
constexpr rlim_t kSpareDescriptors = 128;

/// Raises the limit on descriptors as far as it goes, and gives how many connections fit in it.
int connections_that_fit(int wanted) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t room = limit.rlim_cur - std::min(kSpareDescriptors, limit.rlim_cur / 2);
  return static_cast<int>(std::min<rlim_t>(wanted, room));
}

}  // namespace

class Server::Impl {
 public:
  explicit Impl(ServerOptions options)
      : options_(std::move(options)),
        guard_(options_.access, options_.host),
        listener_(loop_, options_.host, options_.port, options_.no_api_key || !options_.access.api_keys.empty()) {
    int& most = options_.limits.connections;
    if (const int fit = connections_that_fit(most); fit < most) {
      options_.on_log(fmt::format("the limit on open files leaves room for {} connections, not {}", fit, most));
      most = fit;
    }
    options_.on_log(fmt::format("listening on {}", listener_.url()));
    listener_.accept([this](Socket socket) { welcome(std::move(socket)); },
                     [this](const std::string& reason) { note_accept_failure(reason); });
    thread_ = std::thread([this] { run_loop(); });
  }

  ~Impl() {
    if (!thread_.joinable()) return;
    loop_.post([this] {
      start_drain();
      abort_all();
    });
    wait_until_drained();
  }

  void serve(std::span<const ServedModel> models) {
    const Service service(models, options_.service);
    std::vector<std::string_view> names;
    for (const ServedModel& model : models) names.emplace_back(model.name);
    std::string line = fmt::format("ready: {} at {}", fmt::join(names, ", "), listener_.url());
    if (const int tokens = service.editor_context())
      line += fmt::format("; editors send up to {} tokens of context", tokens);
    loop_.post([&] {
      site_.open(service);
      log_.write(line);
    });
    wait_until_drained();
  }

  void drain() {
    loop_.post([this] {
      if (!site_.is_draining())
        log_.write(fmt::format("stopping: running requests have {} s to finish", options_.limits.drain_seconds));
      start_drain();
    });
  }

 private:
  void run_loop() {
    for (;;) {
      try {
        return loop_.run();
      } catch (const std::exception& error) {
        log_.write(fmt::format("error: {}", error.what()));
      }
    }
  }

  void welcome(Socket socket) {
    accept_is_failing_ = false;
    const auto connection = std::make_shared<Connection>(std::move(socket), surroundings_);
    const int most = options_.limits.connections;
    if (std::ssize(served_) < most) {
      served_.insert(connection.get());
      site_.count_connections(static_cast<int>(served_.size()));
      return connection->start();
    }
    turned_away_.insert(connection.get());
    connection->turn_away(
        refusal(503, "too_many_connections", fmt::format("the server is at its limit of {} connections", most)));
    if (turned_away_.size() > kMostTurnedAway) connection->abort();
  }

  void note_accept_failure(const std::string& reason) {
    if (!std::exchange(accept_is_failing_, true)) log_.write(fmt::format("cannot accept a connection: {}", reason));
  }

  void forget(Connection& connection) {
    served_.erase(&connection);
    turned_away_.erase(&connection);
    site_.count_connections(static_cast<int>(served_.size()));
    check_drained();
  }

  void for_each_connection(void (Connection::*method)()) {
    for (const std::set<Connection*>& connections : {served_, turned_away_}) {
      for (Connection* connection : connections) (connection->*method)();
    }
  }

  void start_drain() {
    if (site_.is_draining()) return;
    site_.start_draining();
    listener_.close();
    deadline_.start(options_.limits.drain_seconds, [this] { abort_all(); });
    for_each_connection(&Connection::close_if_idle);
    check_drained();
  }

  void abort_all() { for_each_connection(&Connection::abort); }

  void check_drained() {
    if (site_.is_draining() && served_.empty() && turned_away_.empty() && !std::exchange(is_drained_, true)) {
      drained_.set_value();
    }
  }

  /// The workers' last replies pass through the loop, and must be dropped there before the service goes.
  void wait_until_drained() {
    when_drained_.wait();
    readers_.finish();
    writers_.finish();
    loop_.post([this] { loop_.stop(); });
    thread_.join();
  }

  ServerOptions options_;
  const Guard guard_;
  Log log_{options_.on_log};
  Site site_{guard_, log_};
  EventLoop loop_;
  Listener listener_;
  Timer deadline_{loop_};
  Workers readers_{kReaderThreads}, writers_{kWriterThreads};
  Surroundings surroundings_{loop_,    site_,           readers_,
                             writers_, options_.limits, [this](Connection& closed) { forget(closed); }};
  std::set<Connection*> served_, turned_away_;
  bool accept_is_failing_ = false;
  bool is_drained_ = false;
  std::promise<void> drained_;
  std::future<void> when_drained_ = drained_.get_future();
  std::thread thread_;
};

Server::Server(ServerOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Server::~Server() = default;
void Server::serve(std::span<const ServedModel> models) { impl_->serve(models); }
void Server::drain() { impl_->drain(); }

}  // namespace unspool::server
