#include "checkpoint/hub/blob.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/byte_size.h"
#include "base/fail.h"
#include "checkpoint/hub/names.h"

namespace unspool::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path, int error) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(error));
}

}  // namespace

CacheFile::CacheFile(fs::path path) : path_(std::move(path)) {
  fs::create_directories(path_.parent_path());
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to("write", path_, errno);
}

CacheFile::~CacheFile() { ::close(descriptor_); }

void CacheFile::lock(Watcher& watcher) const {
  while (!try_lock()) watcher.sleep(Watcher::kInterval);
}

// Any other error means a file system without locks. Writers then put the same bytes at the same offsets.
bool CacheFile::try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

std::size_t CacheFile::read(std::uint64_t offset, std::string& buffer) const {
  const auto count = TEMP_FAILURE_RETRY(::pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset)));
  if (count < 0) fail_to("read", path_, errno);
  return static_cast<std::size_t>(count);
}

void CacheFile::write(std::uint64_t offset, std::string_view data) const {
  while (!data.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::pwrite(descriptor_, data.data(), data.size(), static_cast<off_t>(offset)));
    if (count < 0) abandon();
    data.remove_prefix(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void CacheFile::publish_as(const fs::path& target) const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) abandon();
  fs::create_directories(target.parent_path());
  fs::rename(path_, target);
}

void CacheFile::abandon() const {
  const int error = errno;
  ::unlink(path_.c_str());
  fail_to("write", path_, error);
}

PartialBlob::PartialBlob(fs::path target, BlobId id, Watcher& watcher)
    : target_(std::move(target)),
      id_(std::move(id)),
      file_(target_.string() + ".incomplete"),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (fs::file_size(file_.path()) > id_.size) fs::resize_file(file_.path(), 0);
  const std::uint64_t missing = id_.size - fs::file_size(file_.path());
  // Some network and FUSE file systems give a capacity of zero.
  if (const fs::space_info space = fs::space(file_.path()); space.capacity > 0 && space.available < missing) {
    if (missing == id_.size) fs::remove(file_.path());
    fail("the disk of {} has {} free, and {} are needed: free some space, or set HF_HUB_CACHE to another disk",
         target_.parent_path().string(), format_bytes(space.available), format_bytes(missing));
  }

  const bool git = is_sha1(id_.hash);
  if (!hash_ || EVP_DigestInit_ex(hash_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("OpenSSL has no {}", git ? "SHA-1" : "SHA-256");
  }
  if (git) {
    const std::string header = fmt::format("blob {}", id_.size);
    EVP_DigestUpdate(hash_.get(), header.c_str(), header.size() + 1);
  }
  std::string buffer(std::size_t{1} << 20, '\0');
  while (const std::size_t count = file_.read(size_, buffer)) {
    EVP_DigestUpdate(hash_.get(), buffer.data(), count);
    size_ += count;
    watcher.pulse();
  }
}

void PartialBlob::append(std::string_view data) {
  file_.write(size_, data);
  EVP_DigestUpdate(hash_.get(), data.data(), data.size());
  size_ += data.size();
}

bool PartialBlob::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(hash_.get(), digest.data(), &length);
  if (fmt::format("{:02x}", fmt::join(digest.data(), digest.data() + length, "")) != id_.hash) {
    fs::remove(file_.path());
    return false;
  }
  file_.publish_as(target_);
  return true;
}

}  // namespace unspool::hub
