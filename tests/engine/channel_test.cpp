#include "engine/channel.h"

#include <gtest/gtest.h>

namespace unspool {
namespace {

using Calls = std::vector<ToolCall>;

TEST(Channel, GivesAReaderThatFallsBehindEachPieceOfACallOnce) {
  Result start;
  start.choices.resize(1);
  Channel channel(start, Clock::now(), std::make_shared<std::atomic<bool>>(false));
  const auto add = [&](const ReplyDelta& delta) { channel.add_token(0, {}, delta, FinishReason::kUnfinished); };
  const auto next = [&] { return channel.next().value_or(Event{}).delta; };

  add({.reasoning = "Wh"});
  add({.reasoning = "y", .text = "So", .calls = {{"1", "f", "{", 0}}});
  const Completion first = next();
  EXPECT_EQ(first.reasoning + first.text, "WhySo");
  EXPECT_EQ(first.tool_calls, (Calls{{"1", "f", "{", 0}}));

  add({.calls = {{"", "", R"("a": 1)", 0}}});
  add({.calls = {{"", "", "}", 0}, {"2", "g", "{", 1}}});
  add({.calls = {{"", "", R"("b": ["x)", 1}}});
  const Completion second = next();
  EXPECT_EQ(second.reasoning + second.text, "");
  EXPECT_EQ(second.tool_calls, (Calls{{"", "", R"("a": 1})", 0}, {"2", "g", R"({"b": ["x)", 1}}));

  add({});
  EXPECT_EQ(next().tool_calls, Calls{});

  channel.cancel();
  EXPECT_EQ(next().tool_calls, (Calls{{"", "", R"("])", 1}}));
  EXPECT_EQ(channel.result().choices[0].tool_calls,
            (Calls{{"1", "f", R"({"a": 1})", 0}, {"2", "g", R"({"b": ["x"]})", 1}}));
}

}  // namespace
}  // namespace unspool
