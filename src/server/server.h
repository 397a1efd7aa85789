#pragma once

// `unspool serve`. A request passes through these parts:
//
//   http/       A Connection reads the request, and later writes the response. Asio and Beast lie behind network.h.
//   site.h      Answers whatever the request's head decides: a refusal by the Guard (guard.h), a file of the web page
//               (page/), the metrics, or a 503 while the model loads.
//   protocols/  A Service routes the rest. A route turns the JSON body into requests for the engine, and the engine's
//               events into a reply. It knows no sockets, so the Python package serves it too.
//
// Workers (workers.h) take parsing, tokenizing and long replies off the thread that serves the sockets.

#include <memory>

#include "server/options.h"
#include "unspool/engine.h"

namespace unspool::server {

/// The HTTP server. One thread serves every socket, a few do what may take long, and one writes the log.
class Server {
 public:
  /// Listens at once, so that a port in use is found before a model is loaded. Until serve() the API answers 503.
  /// Throws InputError for a wrong option, and Error where it cannot listen.
  explicit Server(ServerOptions options);
  ~Server();

  /// Answers with the models, and returns once a drain has ended. Call it once, and destroy the engines before the
  /// server.
  void serve(std::span<const ServedModel> models);

  /// Stops accepting, and lets running requests finish until their deadline. Any thread may call it.
  void drain();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace unspool::server
