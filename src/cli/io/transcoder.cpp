#include "cli/io/transcoder.h"

#include <utf8proc.h>

#include <array>
#include <utility>

namespace unspool::cli {
namespace {

using namespace std::string_view_literals;

constexpr char kMalformed = '\xff';

bool is_lead_surrogate(char32_t unit) { return unit >= 0xd800 && unit < 0xdc00; }
bool is_trail_surrogate(char32_t unit) { return unit >= 0xdc00 && unit < 0xe000; }

void append_utf8(char32_t code_point, std::string& text) {
  const auto value = static_cast<utf8proc_int32_t>(code_point);
  if (!utf8proc_codepoint_valid(value)) {
    text += kMalformed;
    return;
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(value, bytes.data()));
}

}  // namespace

std::string Transcoder::push(std::string_view piece) {
  const bool last = piece.empty();
  pending_ += piece;
  if (unit_bytes_ == 0) {
    if (pending_.size() < 4 && !last && !pending_.ends_with('\n')) return {};
    detect();
  }
  if (unit_bytes_ == 1) return std::exchange(pending_, {});

  std::string text;
  std::size_t offset = 0;
  for (; offset + unit_bytes_ <= pending_.size(); offset += unit_bytes_) {
    char32_t code_point = unit_at(offset);
    if (unit_bytes_ == 2 && is_lead_surrogate(code_point)) {
      if (offset + 4 > pending_.size()) break;
      if (const char32_t trail = unit_at(offset + 2); is_trail_surrogate(trail)) {
        code_point = 0x10000 + ((code_point - 0xd800) << 10) + (trail - 0xdc00);
        offset += 2;
      }
    }
    append_utf8(code_point, text);
  }
  pending_.erase(0, offset);
  if (last && !pending_.empty()) text += kMalformed;
  return text;
}

void Transcoder::detect() {
  // Without a byte-order mark, UTF-16 shows in the zero halves of its ASCII characters.
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < pending_.size(); ++i) zeros[i % 2] += pending_[i] == '\0' ? 1 : 0;
  const auto mostly_zero = [&](int half) {
    return zeros[half] * 4 > pending_.size() && zeros[1 - half] * 8 < zeros[half];
  };

  if (pending_.starts_with("\xff\xfe\0\0"sv) || pending_.starts_with("\0\0\xfe\xff"sv)) {
    unit_bytes_ = 4;
    big_endian_ = pending_[0] == '\0';
  } else if (pending_.starts_with("\xff\xfe") || pending_.starts_with("\xfe\xff")) {
    unit_bytes_ = 2;
    big_endian_ = pending_[0] == '\xfe';
  } else {
    unit_bytes_ = mostly_zero(0) || mostly_zero(1) ? 2 : 1;
    big_endian_ = mostly_zero(0);
  }
}

char32_t Transcoder::unit_at(std::size_t offset) const {
  char32_t unit = 0;
  for (std::size_t i = 0; i < unit_bytes_; ++i) {
    unit = unit << 8 | static_cast<unsigned char>(pending_[offset + (big_endian_ ? i : unit_bytes_ - 1 - i)]);
  }
  return unit;
}

}  // namespace unspool::cli
