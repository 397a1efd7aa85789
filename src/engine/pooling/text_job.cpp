#include "engine/pooling/text_job.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"

namespace unspool {

TextJob::TextJob(const TextRequest& request, const VectorShape& shape)
    : shape_(shape),
      keeps_going_(request.keeps_going),
      name_(request.name),
      texts_(request.texts.size()),
      result_{.width = shape.kept, .texts = std::vector<TextOutcome>(texts_.size())} {
  // The pooler's thread fills it as it goes, which hides the page faults behind the device.
  result_.values.reserve(texts_.size() * shape.kept);
}

void TextJob::set_text(std::size_t index, Text text, int truncated_tokens) {
  result_.texts[index] = {.tokens = text.length(), .truncated_tokens = truncated_tokens};
  texts_[index] = std::move(text);
}

void TextJob::set_error(std::size_t index, std::exception_ptr error) { result_.texts[index].error = std::move(error); }

void TextJob::seal() {
  throw_first_error();
  unfinished_ = std::ranges::count(result_.texts, std::exception_ptr(), &TextOutcome::error);
  skip_failed();
  if (unfinished_ == 0) end();
}

void TextJob::skip_failed() {
  while (next_ < texts_.size() && texts_[next_].tokens.empty()) ++next_;
}

void TextJob::throw_first_error() const {
  for (std::size_t index = 0; index < result_.texts.size() && !keeps_going_; ++index) {
    try {
      if (result_.texts[index].error) std::rethrow_exception(result_.texts[index].error);
    } catch (const InputError& error) {
      refuse_param(name_, "{}[{}]: {}", name_, index, error.what());
    } catch (const Error& error) {
      fail("{}[{}]: {}", name_, index, error.what());
    }
  }
}

std::size_t TextJob::pop() {
  const std::size_t index = next_++;
  skip_failed();
  return index;
}

/// Texts come in their order.
void TextJob::deliver(std::size_t index, std::span<const float> row) {
  // As in torch, which keeps a vector of zeros from becoming NaN.
  constexpr double kLeastLength = 1e-12;
  double squares = 0;
  for (const double value : row.first(shape_.used)) squares += value * value;
  if (std::isfinite(squares)) {
    const double factor = shape_.normalises ? 1 / std::max(std::sqrt(squares), kLeastLength) : 1;
    result_.values.resize((index + 1) * shape_.kept, std::numeric_limits<float>::quiet_NaN());
    std::ranges::transform(row.first(shape_.kept), result_.values.end() - shape_.kept,
                           [&](float value) { return static_cast<float>(value * factor); });
  } else {
    set_error(index, std::make_exception_ptr(Error(
                         "the model's output is not finite: its weights are damaged, or it overflows its dtype")));
  }
  texts_[index] = {};
  if (--unfinished_ == 0) end();
}

void TextJob::end(std::exception_ptr failure) {
  std::unique_lock lock(mutex_);
  if (std::exchange(has_ended_, true)) return;
  failure_ = std::move(failure);
  const std::function<void()> wake = std::exchange(wake_, nullptr);
  lock.unlock();
  ended_.notify_all();
  if (wake) wake();
}

bool TextJob::wait_for(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return has_ended_ || (timeout.count() > 0 && ended_.wait_for(lock, timeout, [&] { return has_ended_; }));
}

void TextJob::on_end(std::function<void()> wake) {
  std::unique_lock lock(mutex_);
  if (!has_ended_) {
    wake_ = std::move(wake);
    return;
  }
  lock.unlock();
  wake();
}

Embeddings TextJob::take() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return has_ended_; });
  if (failure_) std::rethrow_exception(failure_);
  throw_first_error();
  result_.values.resize(texts_.size() * shape_.kept, std::numeric_limits<float>::quiet_NaN());
  failure_ = std::make_exception_ptr(Error("the result has been taken"));
  return std::move(result_);
}

PendingTexts::PendingTexts(std::shared_ptr<TextJob> job) : job_(std::move(job)) {}
PendingTexts::PendingTexts(PendingTexts&& other) noexcept = default;

PendingTexts& PendingTexts::operator=(PendingTexts&& other) noexcept {
  if (job_ && job_ != other.job_) job_->cancel();
  job_ = std::move(other.job_);
  return *this;
}

PendingTexts::~PendingTexts() {
  if (job_) job_->cancel();
}

bool PendingTexts::wait_for(std::chrono::milliseconds timeout) const { return job_->wait_for(timeout); }
void PendingTexts::on_end(std::function<void()> wake) { job_->on_end(std::move(wake)); }
Embeddings PendingTexts::take() { return job_->take(); }

}  // namespace unspool
