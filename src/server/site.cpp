#include "server/site.h"

#include <fmt/core.h>

#include <utility>

#include "server/page/page.h"

namespace unspool::server {
namespace {

constexpr std::string_view kHealthPath = "/health";
constexpr std::string_view kMetricsPath = "/metrics";

/// It also has the `status` that clients of /health read.
Response not_ready(std::string_view state, std::string_view message) {
  Response response = refusal(503, state, message);
  response.body.insert(1, fmt::format(R"("status":"{}",)", state));
  return response;
}

}  // namespace

Response shutting_down() { return not_ready("shutting_down", "the server is shutting down"); }

std::optional<Response> Site::answer(const RequestHead& head) const {
  if (auto refused = check_framing(head)) return refused;
  if (auto refused = guard_.check_source(head)) return refused;
  // Neither a browser's preflight, nor its load of the page, nor a health check can carry a key.
  if (auto preflight = answer_preflight(head)) return preflight;
  const std::string_view path = head.path();
  if (auto file = page_file(path)) return head.only_reads() ? std::move(file) : method_not_allowed();
  if (path != kHealthPath || !head.only_reads()) {
    if (auto refused = guard_.check_key(head)) return refused;
  }
  if (path == kMetricsPath) return head.only_reads() ? metrics() : method_not_allowed();
  if (draining_) return shutting_down();
  if (service_ == nullptr) return not_ready("loading", "the model is still loading");
  return std::nullopt;
}

Response Site::metrics() const {
  Gauges gauges{.connections = connections_};
  if (service_ != nullptr) {
    gauges.ready = !draining_;
    for (const auto& [name, engine, queued] : service_->models()) {
      gauges.ready = gauges.ready && !engine->failed();
      gauges.models.push_back({name, engine->info().task, queued, engine->stats()});
    }
  }
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = metrics_.print(gauges)};
}

void Site::record(std::string_view peer, const RequestHead& head, Summary summary) {
  const std::string_view path = head.path();
  summary.route = is_page_path(path) ? "/" : path == kMetricsPath ? kMetricsPath : route_of(path);
  metrics_.add(summary);
  log_.write_request(peer, head.method, summary);
}

}  // namespace unspool::server
