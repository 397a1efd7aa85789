#pragma once

// The engine of an embedding model or a reranker. A caller's thread tokenizes a request (text_encoder.h) into a job
// (text_job.h), and the pooler's own thread packs the texts of all jobs into steps.

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/pooling/text_encoder.h"
#include "unspool/engine.h"

namespace unspool {

class Pooler {
 public:
  Pooler(EngineInfo described, TextEncoder encoder, std::unique_ptr<PoolingBackend> backend);
  /// Fails every job that has not ended.
  ~Pooler();
  Pooler(const Pooler&) = delete;
  Pooler& operator=(const Pooler&) = delete;

  PendingTexts submit(const TextRequest& request);
  /// Runs one text, so that the first request does not wait for kernels to load.
  void warm_up();
  EngineStats stats() const;
  bool failed() const;

  const EngineInfo info;
  std::optional<Tokenizer> tokenizer;

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Place {
    std::shared_ptr<TextJob> job;
    std::size_t index;
  };

  struct Flight {
    std::vector<Place> places;
    Time started;
  };

  void run();
  /// Submits a step, collects one, or waits. Returns false once the loop must end.
  bool turn();
  std::vector<const Text*> fill_step();
  void collect();
  void end_all(const std::exception_ptr& reason);

  TextEncoder encoder_;
  std::unique_ptr<PoolingBackend> backend_;
  std::deque<Flight> flights_;
  /// Until then, a model that generates on the same device has it to itself.
  Time gives_way_until_;

  mutable std::mutex mutex_;
  std::condition_variable has_mail_;
  /// Those that have texts to start, in the order of their turns.
  std::deque<std::shared_ptr<TextJob>> jobs_;
  EngineStats stats_;
  bool closing_ = false;
  std::exception_ptr failure_;

  /// Last, so that it starts once the rest exists.
  std::thread thread_;
};

}  // namespace unspool
