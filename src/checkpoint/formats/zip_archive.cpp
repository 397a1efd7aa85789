#include "checkpoint/formats/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/bytes.h"
#include "base/printable.h"

namespace unspool {
namespace {

/// The most that the deflate format can expand.
constexpr std::uint64_t kMaxDeflateRatio = 1032;

/// Feeds libzip from memory. libzip does not tell where a member's data starts, so the source notes what it reads.
class ZipSource {
 public:
  explicit ZipSource(std::string_view bytes) : bytes_(bytes) { zip_error_init(&error_); }

  Bytes bytes() const { return Bytes(bytes_); }
  std::size_t position() const { return position_; }

  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& source = *static_cast<ZipSource*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_OPEN: source.position_ = 0; return 0;
      case ZIP_SOURCE_CLOSE:
      case ZIP_SOURCE_FREE: return 0;
      case ZIP_SOURCE_READ: return source.read(static_cast<char*>(data), length);
      case ZIP_SOURCE_SEEK: return source.seek(data, length);
      case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(source.position_);
      case ZIP_SOURCE_STAT: return source.describe(*static_cast<zip_stat_t*>(data));
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&source.error_, data, length);
      default: zip_error_set(&source.error_, ZIP_ER_OPNOTSUPP, 0); return -1;
    }
  }

 private:
  zip_int64_t read(char* to, zip_uint64_t length) {
    const std::size_t count = bytes_.copy(to, length, position_);
    position_ += count;
    return static_cast<zip_int64_t>(count);
  }

  zip_int64_t seek(void* request, zip_uint64_t length) {
    const zip_int64_t target = zip_source_seek_compute_offset(position_, bytes_.size(), request, length, &error_);
    if (target < 0) return -1;
    position_ = target;
    return 0;
  }

  zip_int64_t describe(zip_stat_t& status) const {
    zip_stat_init(&status);
    status.size = bytes_.size();
    status.valid |= ZIP_STAT_SIZE;
    return sizeof(status);
  }

  std::string_view bytes_;
  std::size_t position_ = 0;
  zip_error_t error_{};
};

}  // namespace

class ZipArchive::Handle {
 public:
  explicit Handle(std::string_view bytes) : source_(bytes) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_function_create(ZipSource::serve, &source_, &error);
    if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (zip_) return;
    zip_source_free(source);
    refuse("truncated or damaged: its zip directory cannot be read ({})", reason);
  }

  zip_t* zip() const { return zip_.get(); }

  /// Reading the member's first byte leaves the source just behind that byte.
  std::string_view in_place(const zip_stat_t& member) const {
    if (member.size == 0) return "";
    char first = 0;
    if (zip_fread(open(member).get(), &first, 1) != 1) refuse_member(member, "it has no data");
    return source_.bytes().slice(source_.position() - 1, member.size, "a zip member").text();
  }

  std::string_view inflated(const zip_stat_t& member) {
    const std::lock_guard lock(mutex_);
    if (const auto known = inflated_.find(member.index); known != inflated_.end()) return known->second;
    // The announced size is not trusted with memory. One byte more is asked for, so that the checksum is compared.
    const Member file = open(member);
    std::string content;
    for (zip_int64_t count = 1; count > 0 && content.size() <= member.size;) {
      const std::size_t done = content.size();
      content.resize(std::min(member.size + 1, done + (std::size_t{1} << 20)));
      count = zip_fread(file.get(), content.data() + done, content.size() - done);
      if (count < 0) refuse_member(member, zip_file_strerror(file.get()));
      content.resize(done + count);
    }
    if (content.size() != member.size) refuse_member(member, "it does not unpack to the size that it announces");
    return inflated_[member.index] = std::move(content);
  }

  [[noreturn]] static void refuse_member(const zip_stat_t& member, std::string_view reason) {
    refuse("zip member {} cannot be read: {}", printable(member.name), reason);
  }

 private:
  using Member = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

  Member open(const zip_stat_t& member) const {
    Member file(zip_fopen_index(zip(), member.index, 0), zip_fclose);
    if (!file) refuse_member(member, zip_strerror(zip()));
    return file;
  }

  ZipSource source_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
  std::mutex mutex_;
  std::map<zip_uint64_t, std::string> inflated_;
};

ZipArchive::ZipArchive(std::string_view bytes) : size_(bytes.size()), handle_(std::make_shared<Handle>(bytes)) {}

std::string ZipArchive::first_name() const {
  const char* name = zip_get_name(handle_->zip(), 0, 0);
  return name == nullptr ? "" : name;
}

std::optional<FileRegion> ZipArchive::find(const std::string& name) {
  if (const auto known = found_.find(name); known != found_.end()) return known->second;
  zip_stat_t member;
  if (name.find('\0') != std::string::npos || zip_stat(handle_->zip(), name.c_str(), 0, &member) != 0) return {};
  if (member.encryption_method != ZIP_EM_NONE) Handle::refuse_member(member, "it is encrypted");
  if (member.comp_method == ZIP_CM_STORE) {
    if (member.size != member.comp_size) Handle::refuse_member(member, "its two sizes differ");
    return found_[name] = FileRegion::in_place(handle_->in_place(member));
  }
  if (member.comp_method != ZIP_CM_DEFLATE) Handle::refuse_member(member, "it is neither stored nor deflated");

  // Members that overlap could unpack the same bytes again and again.
  if (member.comp_size > size_ - deflated_bytes_ || member.size > member.comp_size * kMaxDeflateRatio) {
    Handle::refuse_member(member, "it announces more than the file can hold");
  }
  deflated_bytes_ += member.comp_size;
  return found_[name] = {member.size, [handle = handle_, member] { return handle->inflated(member); }, true};
}

}  // namespace unspool
