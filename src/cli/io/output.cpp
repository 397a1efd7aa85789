#include "cli/io/output.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "cli/terminal/console.h"
#include "cli/terminal/signals.h"

namespace unspool::cli {
namespace {

/// Waits a moment, since a run that was just killed may not be gone yet. A file system without locks is not refused.
bool lock_for_writing(const File& file) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

}  // namespace

Output::Output(const std::string& path, const File* input)
    : file_(path, File::Mode::kWrite), is_terminal_(isatty(file_.descriptor()) == 1) {
  if (input != nullptr && file_.is_same_file(*input)) {
    refuse_param("output", "the output ({}) is the same file as the input ({})", file_.name(), input->name());
  }
  if (is_own_file() && !lock_for_writing(file_)) refuse_param("output", "another run is writing {}", file_.name());
}

/// Learns that the first result has no room while the earlier ones are still there.
void Output::reserve(std::size_t bytes) const {
  const off_t size = lseek(file_.descriptor(), 0, SEEK_END);
  const int cause = posix_fallocate(file_.descriptor(), 0, static_cast<off_t>(bytes));
  if (cause != ENOSPC && cause != EDQUOT && cause != EFBIG) return;
  const bool is_intact = ftruncate(file_.descriptor(), size) == 0;
  fail("cannot write {}{}: {}", file_.name(), is_intact ? ", which is left as it was" : "", std::strerror(cause));
}

void Output::start() {
  if (std::exchange(started_, true) || !is_own_file()) return;
  if (ftruncate(file_.descriptor(), kept_bytes_.value_or(0)) != 0 || lseek(file_.descriptor(), 0, SEEK_END) < 0)
    fail_write(0);
}

void Output::write(std::string_view text, bool is_result) {
  if (!is_result && would_replace()) {
    waiting_ += text;
    return;
  }
  if (would_replace()) reserve(waiting_.size() + text.size());
  start();
  put(std::exchange(waiting_, {}));
  put(text);
}

void Output::overwrite(std::size_t offset, std::string_view bytes) const {
  const std::lock_guard lock(output_mutex());
  if (pwrite(file_.descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes))
    fail_write(0);
}

void Output::finish() const {
  if (would_replace()) log_line(fmt::format("there is no result, so {} is left as it was", file_.name()));
}

void Output::put(std::string_view text) {
  std::string shown;
  if (is_terminal_) {
    clear_progress();
    shown = without_controls(text);
    text = shown;
  }
  const std::lock_guard lock(output_mutex());
  for (std::size_t written = 0; written < text.size();) {
    const ssize_t count = ::write(file_.descriptor(), text.data() + written, text.size() - written);
    if (count >= 0) {
      written += count;
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = file_.descriptor(), .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      fail_write(written);
    }
  }
}

void Output::fail_write(std::size_t written) const {
  if (errno == EPIPE) die_by(SIGPIPE);
  std::string message = fmt::format("cannot write {}: {}", file_.name(), std::strerror(errno));
  if (written > 0 && file_.is_regular()) {
    const off_t whole = lseek(file_.descriptor(), -static_cast<off_t>(written), SEEK_CUR);
    if (ftruncate(file_.descriptor(), whole) != 0) message += "; its last line is incomplete";
  }
  throw Error(message);
}

}  // namespace unspool::cli
