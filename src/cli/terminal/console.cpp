#include "cli/terminal/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>

#include "base/utf8.h"

namespace unspool::cli {
namespace {

constexpr int kBarWidth = 20;
constexpr double kRedrawSeconds = 0.1;

// A server logs requests while its model downloads.
std::recursive_mutex console_mutex;
bool bar_is_up = false;
Clock::time_point last_drawn;

// A log that cannot be written is no reason to lose results.
void put(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class DownloadDisplay {
 public:
  bool operator()(const DownloadProgress& progress) {
    if (progress.total_bytes == 0) {
      draw_progress(-1, fmt::format("waiting for {}", progress.file));
      return true;
    }
    const double done = static_cast<double>(progress.done_bytes) / 1e6;
    const double total = static_cast<double>(progress.total_bytes) / 1e6;
    if (progress.file != file_) {
      clear_progress();
      file_ = progress.file;
      started_ = Clock::now();
      resumed_at_ = done;
      if (!shows_progress() && total >= 1) log_line(fmt::format("downloading {} ({:.1f} MB)", file_, total));
    }
    const double speed = (done - resumed_at_) / std::max(seconds_since(started_), kRedrawSeconds);
    draw_progress(done / total, fmt::format("{:.0f}/{:.0f} MB, {:.1f} MB/s, {}", done, total, speed, file_));
    if (progress.done_bytes == progress.total_bytes) clear_progress();
    return true;
  }

 private:
  std::string file_;
  Clock::time_point started_;
  double resumed_at_ = 0;
};

}  // namespace

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void log_line(std::string_view line) {
  const std::lock_guard lock(console_mutex);
  clear_progress();
  put(fmt::format("{}\n", line));
}

void log_error(std::string_view message) { log_line(fmt::format("unspool: {}", without_controls(message))); }

void log_aside(std::string_view text) {
  const std::lock_guard lock(console_mutex);
  clear_progress();
  const std::string plain = without_controls(text);
  put(shows_progress() ? fmt::format("\x1b[2m{}\x1b[0m", plain) : plain);
}

std::string without_controls(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {
      shown += "\ufffd";
      ++i;
    } else if (byte == 0x7f) {
      shown += "\u2421";
    } else if (byte < ' ' && byte != '\n' && byte != '\t' && (byte != '\r' || next != '\n')) {
      text::append_character(shown, kControlPictures + byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

bool shows_progress() {
  static const bool shows = [] {
    const char* terminal = std::getenv("TERM");
    return isatty(STDERR_FILENO) == 1 && (terminal == nullptr || std::string_view(terminal) != "dumb");
  }();
  return shows;
}

void draw_progress(double fraction, std::string_view caption) {
  const std::lock_guard lock(console_mutex);
  if (!shows_progress() || (bar_is_up && seconds_since(last_drawn) < kRedrawSeconds)) return;
  last_drawn = Clock::now();
  std::string line(caption);
  if (fraction >= 0) {
    fraction = std::min(fraction, 1.0);
    const std::string filled(static_cast<std::size_t>(fraction * kBarWidth), '#');
    line = fmt::format("[{:-<{}}] {:3}% {}", filled, kBarWidth, static_cast<int>(fraction * 100), caption);
  }
  // A line that wraps cannot be drawn over.
  put(fmt::format("\r{}\x1b[K", line.substr(0, terminal_width() - 1)));
  bar_is_up = true;
}

void clear_progress() {
  const std::lock_guard lock(console_mutex);
  if (bar_is_up) put("\r\x1b[K");
  bar_is_up = false;
}

void leave_terminal() {
  if (isatty(STDERR_FILENO) == 1) put("\n");
}

Callbacks console_callbacks() { return {.on_log = log_line, .on_download = DownloadDisplay{}}; }

}  // namespace unspool::cli
