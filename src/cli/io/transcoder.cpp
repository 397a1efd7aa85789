// RapidJSON's stream names the encoding, by the byte-order mark or else by RFC 4627's rule, and iconv converts it.

#include "cli/io/transcoder.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "base/fail.h"

namespace unspool::cli {
namespace {

struct Encoding {
  const char* name;
  std::size_t unit_bytes;
};

/// In the order of rapidjson::UTFType.
constexpr auto kEncodings =
    std::to_array<Encoding>({{"UTF-8", 1}, {"UTF-16LE", 2}, {"UTF-16BE", 2}, {"UTF-32LE", 4}, {"UTF-32BE", 4}});
constexpr std::size_t kSignatureBytes = 4;
constexpr char kMalformed = '\xff';

}  // namespace

std::string Transcoder::push(std::string_view piece) {
  const bool last = piece.empty();
  pending_ += piece;
  if (unit_bytes_ == 0) {
    // Whoever writes a short line to a pipe may wait for its answer.
    if (pending_.size() < kSignatureBytes && !last && !pending_.ends_with('\n')) return {};
    open();
  }
  if (!converter_) return std::exchange(pending_, {});

  std::string text(2 * pending_.size(), '\0');
  char* from = pending_.data();
  char* to = text.data();
  std::size_t left = pending_.size();
  std::size_t room = text.size();
  while (iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX && errno == EILSEQ) {
    *to++ = kMalformed;
    --room;
    from += unit_bytes_;
    left -= unit_bytes_;
  }
  text.resize(text.size() - room);
  pending_.erase(0, pending_.size() - left);
  if (last && !pending_.empty()) text += kMalformed;
  return text;
}

void Transcoder::open() {
  // The stream reads a whole signature or none, and an empty UTF-16 file has only half of one.
  const std::string start = pending_ + std::string(kSignatureBytes, ' ');
  rapidjson::MemoryStream bytes(start.data(), start.size());
  const Encoding encoding =
      kEncodings.at(rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream>(bytes).GetType());
  unit_bytes_ = encoding.unit_bytes;
  if (unit_bytes_ == 1) return;
  iconv_t converter = iconv_open("UTF-8", encoding.name);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail("this system's iconv cannot read {}", encoding.name);
  converter_.reset(converter);
}

}  // namespace unspool::cli
