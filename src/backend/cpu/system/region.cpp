#include "backend/cpu/system/region.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/byte_size.h"
#include "base/fail.h"

namespace unspool::cpu {

Region::Region(std::size_t bytes, std::string_view purpose) : size_(std::max<std::size_t>(bytes, 1)) {
  void* mapping = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    fail("cannot reserve {} of memory for the {}: {}", format_bytes(bytes), purpose, reason);
  }
  madvise(mapping, size_, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(mapping);
}

Region::~Region() { munmap(data_, size_); }

}  // namespace unspool::cpu
