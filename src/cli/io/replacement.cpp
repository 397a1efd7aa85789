#include "cli/io/replacement.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/fail.h"

namespace unspool::cli {

Replacement::Replacement(const std::string& path)
    : path_(std::filesystem::canonical(path)), copy_path_(path_ + ".XXXXXX") {
  const int descriptor = mkstemp(copy_path_.data());
  if (descriptor >= 0) copy_.reset(fdopen(descriptor, "wb"));
  check(copy_ != nullptr);
}

Replacement::~Replacement() {
  if (!copy_path_.empty()) unlink(copy_path_.c_str());
}

void Replacement::write(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), copy_.get()) == text.size());
}

void Replacement::commit() {
  std::filesystem::permissions(copy_path_, std::filesystem::status(path_).permissions());
  check(std::fflush(copy_.get()) == 0 && fsync(fileno(copy_.get())) == 0);
  check(std::rename(copy_path_.c_str(), path_.c_str()) == 0);
  copy_path_.clear();
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) fail("cannot write a new copy of {}: {}", path_, std::strerror(errno));
}

}  // namespace unspool::cli
