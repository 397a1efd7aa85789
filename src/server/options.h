#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/service.h"

namespace unspool::server {

struct AccessOptions {
  /// Each is a client of its own. Without any, whoever can reach the port is let in.
  std::vector<std::string> api_keys;
  /// Names for the Host header, beside addresses, localhost and this machine's own. "*" is any.
  std::vector<std::string> hosts;
  /// Origins, such as "https://ide.example.com", whose pages may call the API. "*" is any.
  std::vector<std::string> origins;
};

struct TransportLimits {
  std::size_t body_bytes = std::size_t{4} << 20;
  int connections = 4096;
  /// For a client to send a whole request, or to take what is waiting for it.
  double client_seconds = 30;
  /// Between two requests on a connection.
  double idle_seconds = 120;
  /// For running requests to finish, once the server is told to stop.
  double drain_seconds = 20;
};

/// Takes one line for people, without a newline, on any thread.
using LogLine = std::function<void(std::string_view)>;

struct ServerOptions {
  /// An address, or a name, for which the server listens on each of its addresses.
  std::string host = "127.0.0.1";
  /// 0 takes any free one.
  int port = 5000;
  /// Lets a server without keys listen beyond loopback.
  bool no_api_key = false;
  AccessOptions access;
  TransportLimits limits;
  ServiceOptions service;
  LogLine on_log = [](std::string_view) {};
};

}  // namespace unspool::server
