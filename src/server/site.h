#pragma once

#include <optional>
#include <string_view>

#include "server/guard.h"
#include "server/http/message.h"
#include "server/log.h"
#include "server/metrics.h"

namespace unspool::server {

/// What the server does with a request, short of the API: who gets in, the page, the metrics and readiness.
/// It belongs to the thread that serves the sockets.
class Site {
 public:
  Site(const Guard& guard, Log& log) : guard_(guard), log_(log) {}

  void open(const Service& service) { service_ = &service; }
  void start_draining() { draining_ = true; }
  bool is_draining() const { return draining_; }
  void count_connections(int connections) { connections_ = connections; }

  /// The response, where the head alone decides it. Otherwise the request is for service().
  std::optional<Response> answer(const RequestHead& head) const;
  const Service& service() const { return *service_; }
  Caller caller_of(const RequestHead& head, std::string_view peer) const { return guard_.caller_of(head, peer); }
  std::string cors_headers(const RequestHead& head) const { return guard_.cors_headers(head); }

  /// Logs and counts a request that has ended. It finds the route itself.
  void record(std::string_view peer, const RequestHead& head, Summary summary);

 private:
  Response metrics() const;

  const Guard& guard_;
  Log& log_;
  Metrics metrics_;
  const Service* service_ = nullptr;
  bool draining_ = false;
  int connections_ = 0;
};

Response shutting_down();

}  // namespace unspool::server
