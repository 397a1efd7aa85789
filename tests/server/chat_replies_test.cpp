// What a test through sockets cannot arrange: events that hold many parts at once, and a failure in mid-stream.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "server/protocols/routes/chat/responders.h"

namespace unspool::server {
namespace {

std::vector<Json> events_in(const std::string& body) {
  std::vector<Json> events;
  std::istringstream lines(body);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("data: {")) events.push_back(Json::parse(line.substr(line.find('{'))));
  }
  return events;
}

class ChatReplies : public ::testing::Test {
 protected:
  /// The second event ends a call, and also has later text and the start of another call.
  static std::string feed(Responder& responder) {
    const std::vector<Completion> deltas{
        {.text = "A", .reasoning = "R", .tool_calls = {{.id = "1", .name = "f", .arguments = R"({"z":)"}}},
        {.text = "B", .tool_calls = {{.arguments = "1}"}, {.id = "2", .name = "g", .arguments = "{", .index = 1}}}};
    std::string body;
    responder.begin(0, {}, {.prompt_token_ids = {1, 2, 3}, .cached_tokens = 2}, 1);
    for (const Completion& delta : deltas) responder.add(0, {.delta = delta}, body);
    return body;
  }

  static std::string feed_and_cut(Responder& responder) {
    std::string body = feed(responder);
    responder.add(0, {.delta = {.finish_reason = FinishReason::kLength}}, body);
    responder.end({.prompt_tokens = 3, .cached_tokens = 2, .generated_tokens = 9}, body);
    return body;
  }

  Engine engine_{"tests/data/tiny/llama", {.device = "cpu", .threads = 1}};
  Host host_{engine_, {.model_name = "tiny"}};
};

TEST_F(ChatReplies, AnOpenCallEndsBeforeLaterTextAndACutOneHasNoInput) {
  const Json reply = Json::parse(feed_and_cut(*anthropic_responder(host_, {})));
  EXPECT_EQ(reply["content"], Json::parse(R"([
      {"type": "thinking", "thinking": "R", "signature": "unsigned"}, {"type": "text", "text": "A"},
      {"type": "tool_use", "id": "1", "name": "f", "input": {"z": 1}}, {"type": "text", "text": "B"},
      {"type": "tool_use", "id": "2", "name": "g", "input": {}}])"));
  EXPECT_EQ(reply["stop_reason"], "max_tokens");
  EXPECT_EQ(reply["usage"]["input_tokens"], 1);
}

TEST_F(ChatReplies, AStreamedResponseEndsWithTheItemsThatItSent) {
  const std::vector<Json> events = events_in(feed_and_cut(*responses_responder(host_, {.stream = true}, {R"("a":1)"})));
  Json items = Json::array();
  for (const Json& event : events) {
    if (event["type"] == "response.output_item.done") items.push_back(event["item"]);
  }
  ASSERT_EQ(items.size(), 5U);
  EXPECT_EQ(items, events.back()["response"]["output"]);
  EXPECT_EQ(items[2]["arguments"], R"({"z":1})");
  EXPECT_EQ(items[2]["status"], "completed");
  EXPECT_EQ(items[4]["status"], "incomplete");
}

TEST_F(ChatReplies, AChatCompletionJoinsThePiecesOfEachCall) {
  const Json choice = Json::parse(feed_and_cut(*chat_responder(host_, {.shows_reasoning = false})))["choices"][0];
  EXPECT_EQ(choice["message"], Json::parse(R"({"role": "assistant", "content": "AB", "tool_calls": [
      {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"z\":1}"}},
      {"id": "2", "type": "function", "function": {"name": "g", "arguments": "{"}}]})"));
  EXPECT_EQ(choice["finish_reason"], "length");
}

TEST_F(ChatReplies, AFailureEndsEachStreamInItsOwnWay) {
  const auto responder = responses_responder(host_, {.stream = true}, {R"("a":1)"});
  std::string body = feed(*responder);
  ASSERT_TRUE(responder->fail({500, "generation_failed", "it fell"}, body));
  const std::vector<Json> events = events_in(body);
  EXPECT_EQ(events.back()["type"], "response.failed");
  EXPECT_EQ(events.back()["response"]["id"], events.front()["response"]["id"]);
  EXPECT_EQ(events.back()["response"]["error"], Json::parse(R"({"code": "server_error", "message": "it fell"})"));

  const std::string event = error_event(500, "generation_failed", "it fell", "/v1/messages");
  EXPECT_TRUE(event.starts_with("event: error\n"));
  EXPECT_EQ(events_in(event).at(0)["error"]["type"], "api_error");
}

}  // namespace
}  // namespace unspool::server
