#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // O_NONBLOCK keeps a named pipe from hanging the open.
  const int descriptor = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse("cannot open {}: {}", path_.string(), std::generic_category().message(errno));
  struct stat status {};
  const bool regular = ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? static_cast<std::size_t>(status.st_size) : 0;
  if (size_ > 0) data_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int map_error = errno;
  ::close(descriptor);
  if (!regular) refuse("{} is not a regular file", path_.string());
  if (data_ == MAP_FAILED) fail("cannot map {}: {}", path_.string(), std::generic_category().message(map_error));
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(data_, size_);
}

void MappedFile::drop_pages(std::span<const std::byte> part) const {
  // A fault also maps its neighbours, up to a huge page of them.
  constexpr std::size_t kGrain = std::size_t{2} << 20;
  const std::size_t offset = part.data() - bytes().data();
  const std::size_t first = offset / kGrain * kGrain;
  const std::size_t end = std::min(size_, round_up(offset + part.size(), kGrain));
  ::madvise(static_cast<std::byte*>(data_) + first, end - first, MADV_DONTNEED);
}

}  // namespace unspool
