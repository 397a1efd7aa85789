#include "shared_engine.h"

#include <unistd.h>

#include <thread>
#include <utility>

#include "base/fail.h"

namespace unspool::python {
namespace {

/// Guarded by the GIL, until Python has ended.
std::vector<std::weak_ptr<SharedEngine>> all_engines;

}  // namespace

SharedEngine::SharedEngine() : process_(getpid()) {}

std::shared_ptr<SharedEngine> SharedEngine::open(std::string model, EngineOptions options) {
  // A child of fork() lacks the engine's threads, and would wait for them for ever.
  const std::shared_ptr<SharedEngine> shared(new SharedEngine, [](SharedEngine* engine) {
    if (!engine->is_inherited()) delete engine;
  });
  std::thread([shared, name = std::move(model), settings = std::move(options)] {
    shared->load(name, settings);
  }).detach();
  std::erase_if(all_engines, [](const auto& engine) { return engine.expired(); });
  all_engines.push_back(shared);
  return {shared.get(), [shared](SharedEngine* engine) { engine->close(); }};
}

void SharedEngine::end_all() {
  for (const auto& weak : all_engines) {
    const std::shared_ptr<SharedEngine> engine = weak.lock();
    if (!engine || engine->is_inherited()) continue;
    engine->close();
    std::unique_lock lock(engine->news_mutex_);
    engine->load_ended_.wait(lock, [&] { return !engine->is_loading_; });
  }
}

void SharedEngine::load(const std::string& model, EngineOptions options) {
  options.callbacks.on_log = [this](std::string_view line) {
    const std::lock_guard lock(news_mutex_);
    log_.emplace_back(line);
  };
  options.callbacks.on_download = [this](const DownloadProgress& progress) {
    const std::lock_guard lock(news_mutex_);
    if (!downloads_.empty() && std::get<0>(downloads_.back()) == progress.file) downloads_.pop_back();
    downloads_.emplace_back(progress.file, progress.done_bytes, progress.total_bytes);
    return !closed_;
  };

  std::exception_ptr error;
  try {
    auto engine = std::make_unique<Engine>(model, options);
    const std::lock_guard lock(users_);
    if (!closed_) engine_ = std::move(engine);
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(news_mutex_);
  load_error_ = error;
  is_loading_ = false;
  load_ended_.notify_all();
}

bool SharedEngine::wait_for_load(std::chrono::milliseconds timeout) {
  std::unique_lock lock(news_mutex_);
  if (!load_ended_.wait_for(lock, timeout, [&] { return !is_loading_; })) return false;
  if (load_error_) std::rethrow_exception(load_error_);
  return true;
}

std::vector<std::string> SharedEngine::take_log() {
  const std::lock_guard lock(news_mutex_);
  return std::exchange(log_, {});
}

std::vector<SharedEngine::Download> SharedEngine::take_downloads() {
  const std::lock_guard lock(news_mutex_);
  return std::exchange(downloads_, {});
}

void SharedEngine::close() {
  if (is_inherited()) return;
  const std::lock_guard closing(closing_);
  closed_ = true;
  std::unique_lock lock(users_);
  const std::unique_ptr<Engine> engine = std::move(engine_);
  lock.unlock();
}

bool SharedEngine::is_inherited() const { return getpid() != process_; }

void SharedEngine::check_process() const {
  if (is_inherited()) fail("a model does not survive fork(): load it in the process that uses it");
}

Engine& SharedEngine::opened() const {
  if (closed_ || !engine_) fail("the model is closed");
  return *engine_;
}

}  // namespace unspool::python
