#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/protocols/host.h"
#include "server/protocols/plan.h"

namespace unspool::server {

/// The state behind a Reply: it queues a plan, passes the engine's events to its responder, and decides the status.
class Exchange {
 public:
  Exchange(const Host& host, std::string_view route, ErrorStyle style, std::string client)
      : host_(&host), style_(style), client_(std::move(client)), summary_{.route = route} {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { release(); }

  /// Before start(), for another model than the constructor's.
  void choose(const Host& host) { host_ = &host; }
  /// May throw, and then takes another outcome.
  void start(Outcome outcome);

  void poll(std::string& body);
  void on_change(std::function<void()> wake);
  int status() const { return summary_.status; }
  bool streamed() const { return plan_.pace == Plan::Pace::kStreamed; }
  bool done() const { return done_; }
  std::size_t expected_bytes() const;
  Summary summary();

  std::string_view allow;

 private:
  using Clock = std::chrono::steady_clock;

  /// The stream of one of the plan's requests, and how far it has been read.
  struct RequestStream {
    Stream stream;
    bool begun = false;
    bool open = true;
  };

  /// Answers with a 503 where there is no room.
  bool take_places(int places);
  void submit(Plan plan);
  void submit(TextPlan plan);
  /// Makes the answer once the texts are done.
  void poll_texts();
  /// Whether there was an event.
  bool read(std::string& body);
  void begin(int index);
  void count(const Result& head, Summary& summary) const;
  void close(RequestStream& request);
  void release();
  void answer_with(const Failure& failure);
  void finish();
  double elapsed_ms() const;

  const Host* host_;
  ErrorStyle style_;
  std::string client_;
  Clock::time_point started_ = Clock::now();
  double submitted_ms_ = 0;
  Summary summary_;
  std::optional<Answer> answer_;
  Plan plan_;
  std::vector<RequestStream> requests_;
  std::optional<PendingTexts> texts_;
  decltype(TextPlan::write) write_texts_;
  std::size_t text_values_ = 0;
  /// This call's share of Host::queue.
  int places_ = 0;
  bool done_ = false;
};

}  // namespace unspool::server
