#include "server/log.h"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <ctime>

namespace unspool::server {
namespace {

constexpr std::size_t kLogBacklog = 4096;

std::string timestamp() {
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&seconds, &utc));
  return fmt::format("{}.{:03}Z", text.data(), now.time_since_epoch() / std::chrono::milliseconds(1) % 1000);
}

std::string_view known_method(std::string_view method) {
  for (const std::string_view known : {"GET", "POST", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE"}) {
    if (method == known) return known;
  }
  return "OTHER";
}

}  // namespace

void Log::write(std::string line) {
  if (writer_.waiting() >= kLogBacklog) {
    ++dropped_;
    return;
  }
  writer_.add([this, line = std::move(line)] {
    sink_(line);
    if (const long dropped = dropped_.exchange(0)) sink_(fmt::format("the log fell behind and lost {} lines", dropped));
  });
}

void Log::write_request(std::string_view peer, std::string_view method, const Summary& summary) {
  std::string line =
      fmt::format("{} {} {} {} {}", timestamp(), peer, known_method(method), summary.route, summary.status);
  if (!summary.error_code.empty()) line += fmt::format(" error={}", summary.error_code);
  if (summary.generates) {
    line += fmt::format(" prompt={} cached={} generated={}", summary.prompt_tokens, summary.cached_tokens,
                        summary.generated_tokens);
  } else if (summary.prompt_tokens > 0) {
    line += fmt::format(" prompt={}", summary.prompt_tokens);
  }
  if (summary.first_token_ms > 0) line += fmt::format(" first_token_ms={:.1f}", summary.first_token_ms);
  write(fmt::format("{} total_ms={:.1f}", line, summary.total_ms));
}

}  // namespace unspool::server
