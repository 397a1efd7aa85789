#include "server/protocols/exchange.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::server {
namespace {

constexpr std::chrono::milliseconds kNoWait{0};

/// Several streams may call it, and only the first is heard.
std::function<void()> only_once(std::function<void()> wake) {
  struct Shared {
    std::function<void()> wake;
    std::atomic<bool> called = false;
  };
  const auto shared = std::make_shared<Shared>();
  shared->wake = std::move(wake);
  return [shared] {
    if (!shared->called.exchange(true)) std::exchange(shared->wake, nullptr)();
  };
}

}  // namespace

void Exchange::start(Outcome outcome) {
  if (auto* plan = std::get_if<Plan>(&outcome)) {
    submit(std::move(*plan));
  } else if (auto* texts = std::get_if<TextPlan>(&outcome)) {
    submit(std::move(*texts));
  } else if (auto* answer = std::get_if<Answer>(&outcome)) {
    answer_ = std::move(*answer);
  } else {
    answer_with(std::get<Failure>(outcome));
  }
}

bool Exchange::take_places(int places) {
  const int limit = host_->options.limits.queue;
  if (!host_->queue.take(client_, places, limit)) {
    answer_with({503, "queue_full", fmt::format("the queue of {} prompts is full; try again shortly", limit)});
    return false;
  }
  places_ = places;
  return true;
}

void Exchange::submit(TextPlan plan) {
  const ServiceLimits& limits = host_->options.limits;
  const auto count = static_cast<int>(plan.request.texts.size());
  if (!take_places(std::clamp(ceil_div(count, limits.prompts), 1, limits.queue))) return;
  texts_ = host_->engine.submit_texts(plan.request);
  write_texts_ = std::move(plan.write);
  text_values_ = plan.request.texts.size() * host_->engine.info().dimensions;
}

void Exchange::poll_texts() try {
  if (!texts_ || !texts_->wait_for(kNoWait)) return;
  const Embeddings result = texts_->take();
  for (const TextOutcome& text : result.texts) summary_.prompt_tokens += text.tokens;
  Answer answer;
  JsonWriter json(answer.json);
  write_texts_(result, json);
  answer_ = std::move(answer);
} catch (const std::exception&) {
  answer_with(current_failure(style_));
}

void Exchange::submit(Plan plan) {
  const auto places = static_cast<int>(plan.requests.size());
  const int limit = host_->options.limits.queue;
  if (places > limit) refuse_param("prompt", "the request has {} prompts, but the queue holds {}", places, limit);
  if (!take_places(places)) return;
  plan_ = std::move(plan);
  submitted_ms_ = elapsed_ms();
  std::vector<Stream> streams = host_->engine.submit_for(host_->options.share_cache ? "" : client_, plan_.requests);
  for (Stream& stream : streams) requests_.push_back({.stream = std::move(stream)});
  summary_.generates = true;
}

void Exchange::poll(std::string& body) {
  if (done_) return;
  const std::size_t given = body.size();
  poll_texts();
  if (!answer_ && !texts_) {
    try {
      const bool heard = read(body);
      if (places_ == 0) {
        plan_.responder->end({summary_.prompt_tokens, summary_.cached_tokens, summary_.generated_tokens}, body);
        finish();
      }
      if (done_ || (heard && streamed())) summary_.status = 200;
      return;
    } catch (const std::exception&) {
      const Failure failure = current_failure(style_);
      if (summary_.status != 0) {
        if (!plan_.responder->fail(failure, body)) body += failure_event(style_, failure);
        summary_.error_code = failure.code;
        finish();
        return;
      }
      body.resize(given);
      answer_with(failure);
    }
  }
  if (answer_) {
    body += answer_->json;
    summary_.status = answer_->status;
    summary_.error_code = answer_->error_code;
    finish();
  }
}

bool Exchange::read(std::string& body) {
  bool heard = false;
  for (int index = 0; index < std::ssize(requests_); ++index) {
    RequestStream& request = requests_[index];
    while (request.open && request.stream.wait_for_event(kNoWait)) {
      const std::optional<Event> event = request.stream.next();
      if (!request.begun) begin(index);
      heard = true;
      if (event) summary_.generated_tokens += std::ssize(event->delta.token_ids);
      if (!event || !plan_.responder->add(index, *event, body)) close(request);
    }
  }
  return heard;
}

void Exchange::begin(int index) {
  RequestStream& request = requests_[index];
  Result head = request.stream.head();
  count(head, summary_);
  request.begun = true;
  plan_.responder->begin(index, plan_.requests[index], std::move(head), request.stream.choices());
}

void Exchange::count(const Result& head, Summary& summary) const {
  summary.prompt_tokens += std::ssize(head.prompt_token_ids);
  summary.cached_tokens += head.cached_tokens;
  if (head.timings.first_token_ms == 0) return;
  const double first_ms = submitted_ms_ + head.timings.first_token_ms;
  summary.first_token_ms = summary.first_token_ms == 0 ? first_ms : std::min(summary.first_token_ms, first_ms);
}

void Exchange::on_change(std::function<void()> wake) {
  if (places_ == 0) {
    wake();
    return;
  }
  if (texts_) return texts_->on_end(std::move(wake));
  if (requests_.size() > 1) wake = only_once(std::move(wake));
  for (RequestStream& request : requests_) {
    if (request.open) plan_.pace == Plan::Pace::kAtEnd ? request.stream.on_end(wake) : request.stream.on_change(wake);
  }
}

std::size_t Exchange::expected_bytes() const {
  constexpr std::size_t kBytesPerToken = 16;
  const int context = host_->engine.info().context;
  std::size_t tokens = text_values_;
  for (const Request& request : plan_.requests) {
    std::size_t length = std::min(request.max_tokens.value_or(context), context);
    if (request.echo) length += std::visit([](const auto& prompt) { return prompt.size(); }, request.prompt);
    tokens += length * request.n.value_or(1) * (request.logprobs.value_or(0) + 1);
  }
  return tokens * kBytesPerToken;
}

Summary Exchange::summary() {
  if (!done_ && !answer_ && !streamed()) {
    // A reply that is abandoned has tokens to count that nobody has read.
    try {
      std::string nothing;
      read(nothing);
    } catch (const std::exception&) {
      answer_with(current_failure(style_));
    }
  }
  Summary summary = summary_;
  for (const RequestStream& request : requests_) {
    if (!request.begun) count(request.stream.head(), summary);
  }
  if (!done_) summary.total_ms = elapsed_ms();
  return summary;
}

void Exchange::close(RequestStream& request) {
  request.stream.cancel();
  request.open = false;
  --places_;
  host_->queue.give_back(client_, 1);
}

void Exchange::release() {
  texts_.reset();
  for (RequestStream& request : requests_) {
    if (request.open) close(request);
  }
  host_->queue.give_back(client_, std::exchange(places_, 0));
}

void Exchange::answer_with(const Failure& failure) {
  release();
  // Codex CLI shortens its history only when it is told within a stream.
  if (std::string events; streamed() && failure.code == kContextExceeded && plan_.responder->fail(failure, events)) {
    answer_ = {std::move(events), 200, failure.code};
    return;
  }
  plan_.pace = Plan::Pace::kAtEnd;
  answer_ = {failure_body(style_, failure), failure.status, failure.code};
}

void Exchange::finish() {
  release();
  summary_.total_ms = elapsed_ms();
  done_ = true;
}

double Exchange::elapsed_ms() const {
  return std::chrono::duration<double, std::milli>(Clock::now() - started_).count();
}

}  // namespace unspool::server
