#include "decoding/stop_matcher.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace unspool {
namespace {

using Strings = std::vector<std::string>;

/// What each piece released, and last what the end of the text did.
Strings released(const Strings& stops, const Strings& pieces) {
  StopMatcher matcher(stops);
  Strings texts;
  for (const std::string& piece : pieces) texts.push_back(matcher.push(piece));
  texts.push_back(matcher.flush());
  return texts;
}

TEST(StopMatcher, MatchesAcrossAndInsideTokens) {
  EXPECT_EQ(released({"4 5 6"}, {"3", " 4", " 5", " 6", " 7"}), (Strings{"3", " ", "", "", "", ""}));
  EXPECT_EQ(released({"\n"}, {"Why", "?\n"}), (Strings{"Why", "?", ""}));
  EXPECT_EQ(released({"cd", "bcde"}, {"abcdef"}), (Strings{"a", ""}));
}

TEST(StopMatcher, ReleasesAFalseStart) {
  EXPECT_EQ(released({"Ann:"}, {" Ann", "!"}), (Strings{" ", "Ann!", ""}));
  EXPECT_EQ(released({"Ann:"}, {" Ann"}), (Strings{" ", "Ann"}));
  EXPECT_EQ(released({"\u00e9"}, {"\u00e8"}), (Strings{"\u00e8", ""}));
}

/// The whole text, and a star where it stopped. A piece in angle brackets is a hidden token's name.
std::string text_around_hidden(const Strings& stops, const Strings& pieces) {
  StopMatcher matcher(stops);
  std::string text;
  for (const std::string& piece : pieces) {
    text += piece.starts_with('<') && piece.ends_with('>') ? matcher.push_hidden(piece) : matcher.push(piece);
  }
  return text + matcher.flush() + (matcher.stopped() ? "*" : "");
}

TEST(StopMatcher, AHiddenNameMatchesOnlyAsAWholeAndIsNeverReleased) {
  EXPECT_EQ(text_around_hidden({"<s>"}, {"a", "<s>", "b"}), "a*");
  EXPECT_EQ(text_around_hidden({"\n<s>user"}, {"a\n", "<s>", "us", "er"}), "a*");
  EXPECT_EQ(text_around_hidden({"<s>user"}, {"a", "<s>", "<s>", "us", "b", "<s>"}), "ausb");
  EXPECT_EQ(text_around_hidden({"s", "<", ">b", "a<"}, {"a", "<s>", "b"}), "ab");
  EXPECT_EQ(text_around_hidden({"<s>user", "s", "<", ">b", "a<"}, {"a", "<s>", "b"}), "ab");
  EXPECT_EQ(text_around_hidden({"ab"}, {"ca", "<s>", "b"}), "c*");
  EXPECT_EQ(text_around_hidden({"<s>"}, {"a<", "s>"}), "a*");
}

TEST(StopMatcher, AgreesWithSearchingTheWholeText) {
  std::mt19937 random(1);
  const auto word = [&](unsigned shortest, unsigned longest) {
    std::string text(shortest + random() % (longest - shortest + 1), ' ');
    std::ranges::generate(text, [&] { return "abc"[random() % 3]; });
    return text;
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const Strings stops = {word(1, 6), word(3, 6)};
    StopMatcher matcher(stops);
    std::string whole;
    std::string streamed;
    std::size_t match = std::string::npos;
    for (int i = 0; i < 10 && match == std::string::npos; ++i) {
      const std::string piece = word(0, 3);
      whole += piece;
      streamed += matcher.push(piece);
      match = std::min(whole.find(stops[0]), whole.find(stops[1]));
      ASSERT_EQ(matcher.stopped(), match != std::string::npos);
    }
    ASSERT_EQ(streamed + matcher.flush(), whole.substr(0, match));
  }
}

}  // namespace
}  // namespace unspool
