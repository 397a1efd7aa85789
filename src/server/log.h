#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "server/options.h"
#include "server/workers.h"

namespace unspool::server {

/// Writes on a thread of its own, so that a log which nobody reads holds up no request. Past a backlog it drops lines,
/// and later says how many.
class Log {
 public:
  explicit Log(LogLine sink) : sink_(std::move(sink)) {}

  void write(std::string line);
  /// Nothing in the line is the client's own text: a method that we do not know is "OTHER".
  void write_request(std::string_view peer, std::string_view method, const Summary& summary);

 private:
  LogLine sink_;
  std::atomic<long> dropped_ = 0;
  Workers writer_{1};
};

}  // namespace unspool::server
