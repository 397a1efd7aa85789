#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/dtype.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "unspool/error.h"

namespace unspool {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A 16-bit format by IEEE 754's formula, in double arithmetic that shares nothing with the bit tricks under test.
struct Format {
  int fraction_bits;
  int bias;
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fraction_bits; }
  // Infinity's pattern gives the power of two that follows the largest number.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }
};

class HalfFormat : public testing::TestWithParam<Format> {};
INSTANTIATE_TEST_SUITE_P(F16ThenBf16, HalfFormat,
                         testing::Values(Format{10, 15, f16_to_float, float_to_f16},
                                         Format{7, 127, bf16_to_float, float_to_bf16}));

TEST_P(HalfFormat, EveryPatternWidensExactlyAndComesBack) {
  const Format& format = GetParam();
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const int unsigned_bits = bits & 0x7fff;
    const float value = format.widen(static_cast<std::uint16_t>(bits));
    if (unsigned_bits > format.infinity()) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(format.widen(format.narrow(value)))) << bits;
      continue;
    }
    ASSERT_EQ(std::fabs(value), unsigned_bits == format.infinity() ? kInfinity : format.magnitude(unsigned_bits));
    ASSERT_EQ(std::signbit(value), bits > 0x7fff) << bits;
    ASSERT_EQ(format.narrow(value), bits);
  }
}

TEST_P(HalfFormat, RoundsToNearestWithTiesToEvenAtEveryBoundary) {
  const Format& format = GetParam();
  for (int below = 0; below < format.infinity(); ++below) {
    const auto tie = static_cast<float>((format.magnitude(below) + format.magnitude(below + 1)) / 2);
    ASSERT_EQ(format.narrow(std::nextafter(tie, 0.0F)), below);
    ASSERT_EQ(format.narrow(tie), below + below % 2);
    ASSERT_EQ(format.narrow(-tie), 0x8000 + below + below % 2);
    ASSERT_EQ(format.narrow(std::nextafter(tie, kInfinity)), below + 1);
  }
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity());
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::denorm_min()), 0);
  EXPECT_GT(format.narrow(std::bit_cast<float>(0x7f800001U)) & 0x7fff, format.infinity());
}

TEST(Convert, CopiesBetweenAllFormatsAtOddAddresses) {
  const std::array<std::pair<DType, std::string>, 3> one_and_minus_three = {{
      {DType::kF32, {"\x00\x00\x80\x3f\x00\x00\x40\xc0", 8}},
      {DType::kF16, {"\x00\x3c\x00\xc2", 4}},
      {DType::kBF16, {"\x80\x3f\x40\xc0", 4}},
  }};
  for (const auto& [from_type, from_bytes] : one_and_minus_three) {
    for (const auto& [to_type, to_bytes] : one_and_minus_three) {
      const std::string from = "<" + from_bytes;
      std::string to(to_bytes.size() + 2, '#');
      convert(&from[1], from_type, &to[1], to_type, 2);
      EXPECT_EQ(to, "#" + to_bytes + "#") << name_of(from_type) << " to " << name_of(to_type);
    }
  }
}

TEST(Arithmetic, RoundsUp) {
  EXPECT_EQ(ceil_div(0, 4), 0);
  EXPECT_EQ(ceil_div(8, 4), 2);
  EXPECT_EQ(round_up(9, 4), 12);
}

TEST(ByteSize, GivesThreeDigitsAndNeverAThousand) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(1000), "1 kB");
  EXPECT_EQ(format_bytes(999'499), "999 kB");
  EXPECT_EQ(format_bytes(999'600), "1 MB");
  EXPECT_EQ(format_bytes(269'060'552), "269 MB");
  EXPECT_EQ(format_bytes(15'231'233'024), "15.2 GB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "18.4 EB");
}

TEST(ByteSize, ReadsADecimalFractionExactly) {
  EXPECT_EQ(parse_bytes("memory", "4.1GB"), 4'100'000'000U);
  EXPECT_EQ(parse_bytes("memory", " 1.5 GiB\r\n"), 1'610'612'736U);
}

template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

std::string json_refusal(const std::string& text) {
  return refusal_of([&] { parse_json(text, "origin"); });
}

std::string nested(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(Json, LimitsNesting) {
  EXPECT_EQ(json_refusal(nested(kMaxJsonDepth)), "accepted");
  EXPECT_EQ(json_refusal("[" + nested(kMaxJsonDepth - 1) + "," + nested(kMaxJsonDepth - 1) + "]"), "accepted");
  EXPECT_EQ(json_refusal(nested(kMaxJsonDepth + 1)), "origin: JSON is nested more than 64 deep");
  EXPECT_EQ(json_refusal(R"(["\\",)" + nested(1'000'000) + "]"), "origin: JSON is nested more than 64 deep");
}

TEST(Json, BracketsInStringsAreNotNesting) {
  EXPECT_EQ(parse_json(R"("\")" + nested(100) + "\"", "origin").get<std::string>(), "\"" + nested(100));
}

TEST(Json, LimitsSize) {
  EXPECT_EQ(json_refusal(std::string(kMaxJsonBytes + 1, ' ')), "origin: 105 MB of JSON is over the limit of 100 MiB");
}

TEST(Json, ErrorsAreShortAndDoNotQuoteTheInput) {
  for (const std::string& text : {std::string(), std::string("{} x"), std::string("1e999"), std::string("\"\xff\""),
                                  "\"" + std::string(10'000, 'a')}) {
    const std::string message = json_refusal(text);
    EXPECT_TRUE(message.starts_with("origin: not valid JSON: ")) << message;
    EXPECT_LT(message.size(), 250U);
    EXPECT_EQ(message.find('\xff'), std::string::npos);
  }
}

class OnDisk : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }
  std::string mapping_refusal() const {
    return refusal_of([&] {
      const MappedFile file(path_);
      file.drop_pages(file.bytes());
    });
  }

  const std::string path_ = testing::TempDir() + "unspool_base_" + std::to_string(::getpid());
};

TEST_F(OnDisk, MappedContentSurvivesDroppingItsPages) {
  for (const std::string& content : {std::string(), std::string(10'000, 'x') + "end"}) {
    std::ofstream(path_) << content;
    const MappedFile file(path_);
    EXPECT_EQ(file.bytes().size(), content.size());
    EXPECT_EQ(file.text(), content);
    file.drop_pages(file.bytes());
    EXPECT_EQ(file.text(), content);
  }
}

TEST_F(OnDisk, OnlyRegularFilesAreMapped) {
  EXPECT_EQ(mapping_refusal(), "cannot open " + path_ + ": No such file or directory");
  ASSERT_EQ(::mkfifo(path_.c_str(), 0600), 0);
  EXPECT_EQ(mapping_refusal(), path_ + " is not a regular file");
  std::filesystem::remove(path_);
  std::filesystem::create_directory(path_);
  EXPECT_EQ(mapping_refusal(), path_ + " is not a regular file");
}

TEST_F(OnDisk, JsonFilesMayHaveAByteOrderMarkAndErrorsNameThem) {
  std::ofstream(path_) << "\xef\xbb\xbf[7]";
  EXPECT_EQ(read_json_file(path_).at(0).get<int>(), 7);
  std::ofstream(path_) << "[7";
  EXPECT_TRUE(refusal_of([&] { read_json_file(path_); }).starts_with(path_ + ": not valid JSON"));
}

}  // namespace
}  // namespace unspool
