#pragma once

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

  /// Answers with the engine, and returns once a drain has ended. Call it once, and destroy the engine before the
  /// server.
  void serve(Engine& engine);

  /// Stops accepting, and lets running requests finish until their deadline. Any thread may call it.
  void drain();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace unspool::server
