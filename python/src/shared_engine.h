#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <tuple>
#include <vector>

#include "unspool/engine.h"

namespace unspool::python {

/// An engine that loads on a thread of its own, and that may be closed while other threads use it. Nothing here needs
/// the GIL.
class SharedEngine {
 public:
  /// A file, its bytes so far, and its size.
  using Download = std::tuple<std::string, std::uint64_t, std::uint64_t>;

  /// Starts to load. The engine is closed when the last copy of the pointer goes.
  static std::shared_ptr<SharedEngine> open(std::string model, EngineOptions options);
  /// Closes every engine and waits for loads, so that no thread runs while the process destroys its libraries.
  static void end_all();

  /// Whether the load has ended, after waiting at most `timeout` for that. Throws its error.
  bool wait_for_load(std::chrono::milliseconds timeout);
  std::vector<std::string> take_log();
  /// The latest news of each file.
  std::vector<Download> take_downloads();

  /// Calls `work` with the engine, which stays open meanwhile. Throws Error where it is closed.
  template <class Work>
  auto use(Work work) {
    check_process();
    const std::shared_lock lock(users_);
    return work(opened());
  }

  /// Stops a download. Reading weights cannot be stopped: they are dropped when that ends.
  void close();

 private:
  SharedEngine();
  void load(const std::string& model, EngineOptions options);
  bool is_inherited() const;
  void check_process() const;
  Engine& opened() const;

  const pid_t process_;
  std::atomic<bool> closed_ = false;
  /// Held while the engine ends, so that every call of close() waits for that.
  std::mutex closing_;
  std::shared_mutex users_;

  std::mutex news_mutex_;
  std::condition_variable load_ended_;
  bool is_loading_ = true;
  std::exception_ptr load_error_;
  std::vector<std::string> log_;
  std::vector<Download> downloads_;

  std::unique_ptr<Engine> engine_;
};

}  // namespace unspool::python
