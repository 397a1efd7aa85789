#include "engine/pooling/pooler.h"

#include <utility>

#include "engine/pooling/generators.h"
#include "unspool/error.h"

namespace unspool {
namespace {

/// After a step, a busy generator gets so many times as long. A bulk job beside it slows down, but never stops.
constexpr int kGeneratorShare = 4;
/// How soon it is noticed that the generator is done.
constexpr std::chrono::milliseconds kGeneratorPoll{1};

}  // namespace

Pooler::Pooler(EngineInfo described, TextEncoder encoder, std::unique_ptr<PoolingBackend> backend)
    : info(std::move(described)),
      encoder_(std::move(encoder)),
      backend_(std::move(backend)),
      thread_([this] { run(); }) {}

Pooler::~Pooler() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_mail_.notify_one();
  thread_.join();
}

PendingTexts Pooler::submit(const TextRequest& request) {
  const std::shared_ptr<TextJob> job = encoder_.encode(request);
  {
    const std::lock_guard lock(mutex_);
    if (failure_) {
      job->end(failure_);
    } else if (job->peek() != nullptr) {
      jobs_.push_back(job);
    }
  }
  has_mail_.notify_one();
  return PendingTexts(job);
}

void Pooler::warm_up() {
  TextRequest request{.texts = {std::vector<TokenId>{0}}, .keeps_going = true};
  if (info.task == name_of(Task::kRerank)) request.query = "";
  submit(request).take();
  const std::lock_guard lock(mutex_);
  stats_ = {};
}

EngineStats Pooler::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = stats_;
  for (const std::shared_ptr<TextJob>& job : jobs_) stats.waiting_sequences += job->waiting();
  return stats;
}

bool Pooler::failed() const {
  const std::lock_guard lock(mutex_);
  return failure_ != nullptr;
}

void Pooler::run() {
  try {
    while (turn()) {
    }
    end_all(std::make_exception_ptr(Error("the model was closed")));
  } catch (const std::exception& error) {
    end_all(std::make_exception_ptr(Error(std::string("the device failed: ") + error.what())));
  }
}

bool Pooler::turn() {
  std::unique_lock lock(mutex_);
  has_mail_.wait(lock, [&] { return closing_ || !jobs_.empty() || !flights_.empty(); });
  if (closing_) return false;
  const bool has_texts = !jobs_.empty();
  lock.unlock();
  const bool gives_way = has_texts && GeneratorListing::any_is_busy_on(info.device);
  // A generator that is idle now would have to wait for every step that is queued.
  const int most_flights = GeneratorListing::any_is_on(info.device) ? 1 : backend_->capacity().steps_in_flight;
  if (!flights_.empty() && (!has_texts || std::ssize(flights_) >= most_flights)) {
    collect();
  } else if (gives_way && Time::clock::now() < gives_way_until_) {
    std::this_thread::sleep_for(kGeneratorPoll);
  } else if (const std::vector<const Text*> texts = fill_step(); !texts.empty()) {
    backend_->submit(texts);
  }
  return true;
}

/// Jobs take turns text by text. One whose text does not fit begins the next step.
std::vector<const Text*> Pooler::fill_step() {
  const PoolingCapacity& capacity = backend_->capacity();
  const std::lock_guard lock(mutex_);
  std::vector<const Text*> texts;
  Flight flight{.started = Time::clock::now()};
  int tokens = 0;
  while (!jobs_.empty() && std::ssize(texts) < capacity.texts) {
    const std::shared_ptr<TextJob> job = jobs_.front();
    const Text* text = job->peek();
    if (text != nullptr && !texts.empty() && tokens + text->length() > capacity.best_tokens) break;
    jobs_.pop_front();
    if (text == nullptr) continue;
    texts.push_back(text);
    tokens += text->length();
    flight.places.push_back({job, job->pop()});
    if (job->peek() != nullptr) jobs_.push_back(job);
  }
  if (texts.empty()) return texts;
  flights_.push_back(std::move(flight));
  ++stats_.steps;
  stats_.computed_tokens += tokens;
  stats_.prompt_tokens += tokens;
  stats_.running_sequences += static_cast<int>(texts.size());
  return texts;
}

void Pooler::collect() {
  const std::vector<float> rows = backend_->collect();
  const Flight& flight = flights_.front();
  const Time now = Time::clock::now();
  gives_way_until_ = now + kGeneratorShare * (now - flight.started);
  {
    const std::lock_guard lock(mutex_);
    stats_.running_sequences -= static_cast<int>(flight.places.size());
  }
  std::span<const float> rest = rows;
  for (const Place& place : flight.places) {
    place.job->deliver(place.index, rest.first(encoder_.width()));
    rest = rest.subspan(encoder_.width());
  }
  flights_.pop_front();
}

void Pooler::end_all(const std::exception_ptr& reason) {
  std::unique_lock lock(mutex_);
  failure_ = reason;
  stats_.running_sequences = 0;
  const std::deque<std::shared_ptr<TextJob>> jobs = std::exchange(jobs_, {});
  lock.unlock();  // A reader that is woken may call the engine.
  for (const std::shared_ptr<TextJob>& job : jobs) job->end(reason);
  for (const Flight& flight : flights_) {
    for (const Place& place : flight.places) place.job->end(reason);
  }
}

}  // namespace unspool
