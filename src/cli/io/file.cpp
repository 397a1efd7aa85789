#include "cli/io/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/fail.h"

namespace unspool::cli {

File::File(const std::string& path, Mode mode) : is_standard_(path == "-"), name_(path) {
  const bool reads = mode == Mode::kRead;
  if (is_standard_) {
    name_ = reads ? "standard input" : "standard output";
    descriptor_ = reads ? STDIN_FILENO : STDOUT_FILENO;
  } else {
    descriptor_ = open(path.c_str(), O_CLOEXEC | (reads ? O_RDONLY : O_WRONLY | O_CREAT), 0666);
  }
  const bool opened = descriptor_ >= 0 && fstat(descriptor_, &status_) == 0;
  if (opened && !S_ISDIR(status_.st_mode)) return;

  const int cause = opened ? EISDIR : errno;
  if (opened && !is_standard_) close(descriptor_);
  const std::string message = fmt::format("cannot {} {}: {}", reads ? "read" : "write", name_, std::strerror(cause));
  if (cause == ENOSPC || cause == EDQUOT) throw Error(message);
  throw InputError(message, reads ? "input" : "output");
}

File::~File() {
  if (!is_standard_) close(descriptor_);
}

bool File::wait_to_read(int timeout_ms) const {
  pollfd request{.fd = descriptor_, .events = POLLIN};
  return poll(&request, 1, timeout_ms) > 0;
}

std::string File::read() const {
  std::string bytes(std::size_t{64} << 10, '\0');
  for (;; wait_to_read(-1)) {
    if (const ssize_t count = ::read(descriptor_, bytes.data(), bytes.size()); count >= 0) return bytes.erase(count);
    if (errno != EINTR && errno != EAGAIN) fail("cannot read {}: {}", name_, std::strerror(errno));
  }
}

bool File::is_same_file(const File& other) const {
  return is_regular() && status_.st_dev == other.status_.st_dev && status_.st_ino == other.status_.st_ino;
}

}  // namespace unspool::cli
