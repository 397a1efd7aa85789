// What a test through sockets cannot arrange: a device that fails or stands still at a chosen step.

#include "server/protocols/service.h"

#include <gtest/gtest.h>

#include <future>
#include <latch>

#include "engine/fake_gpu.h"
#include "server/protocols/routes/alignment.h"

namespace unspool::server {
namespace {

using unspool::testing::fake_gpu;

const Call kWhole{"POST", "/v1/completions", R"({"prompt":[5,6,7],"max_tokens":9,"ignore_eos":true})"};
const Call kStreamed{"POST", "/v1/completions",
                     R"({"prompt":[5,6,7],"max_tokens":9,"ignore_eos":true,"temperature":0,"stream":true})"};

template <class Enough>
std::string read_until(Reply& reply, Enough enough) {
  std::string body;
  for (reply.poll(body); !enough(); reply.poll(body)) {
    const auto woken = std::make_shared<std::promise<void>>();
    std::future<void> future = woken->get_future();
    reply.on_change([woken] { woken->set_value(); });
    future.wait();
  }
  return body;
}

std::string read_all(Reply& reply) {
  return read_until(reply, [&] { return reply.done(); });
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

class Serving : public ::testing::Test {
 protected:
  ~Serving() override {
    if (!opened_.try_wait()) opened_.count_down();
  }

  /// The device stands still in that step until open().
  void hold_at(int held_step, bool then_fail) {
    fake_gpu().on_collect = [=, this](int step, std::vector<Choice>& /*choices*/) {
      if (step != held_step) return;
      reached_.count_down();
      opened_.wait();
      if (then_fail) throw Error("fell off the bus");
    };
  }
  void open() { opened_.count_down(); }

  static Engine fresh_engine() {
    fake_gpu() = {};
    return Engine("tests/data/tiny/llama", {.device = "cuda", .threads = 1});
  }

  std::latch reached_{1};
  std::latch opened_{1};
  Engine engine_ = fresh_engine();
  Service service_{engine_, {.model_name = "tiny", .limits = {.queue = 2}}};
};

TEST_F(Serving, AFailureBeforeTheStatusIsA500AndFailsHealth) {
  hold_at(2, true);
  Reply unread = service_.handle(kStreamed);
  Reply whole = service_.handle(kWhole);
  open();
  const std::string reason = "the device failed: fell off the bus";
  const std::string error = error_body(500, "generation_failed", reason);
  EXPECT_EQ(read_all(whole), error);
  EXPECT_EQ(read_all(unread), error);
  Reply later = service_.handle(kStreamed);
  EXPECT_EQ(read_all(later), error);
  for (const Reply* reply : {&whole, &unread, &later}) {
    EXPECT_EQ(reply->status(), 500);
    EXPECT_EQ(reply->content_type(), kJsonContentType);
  }
  for (const char* path : {"/health", "/v1/health"}) {
    Reply health = service_.handle({"GET", path});
    EXPECT_TRUE(holds(read_all(health), reason));
    EXPECT_EQ(health.status(), 503);
  }
  EXPECT_EQ(service_.queued(), 0);
}

TEST_F(Serving, AFailureWithinAStreamIsItsLastEvent) {
  hold_at(3, true);
  Reply reply = service_.handle(kStreamed);
  std::string body = read_until(reply, [&] { return reply.status() != 0; });
  EXPECT_TRUE(holds(body, R"("token_ids":[)"));
  EXPECT_FALSE(reply.done());
  open();
  body += read_all(reply);
  const std::string error = error_body(500, "generation_failed", "the device failed: fell off the bus");
  EXPECT_TRUE(body.ends_with("\n\ndata: " + error + "\n\n")) << body;
  EXPECT_FALSE(holds(body, "[DONE]"));
  EXPECT_EQ(reply.status(), 200);
  EXPECT_EQ(reply.summary().error_code, "generation_failed");
}

TEST_F(Serving, AFullQueueRefusesAtOnceAndADroppedReplyMakesRoom) {
  hold_at(0, false);
  Reply kept = service_.handle(kStreamed);
  std::optional<Reply> dropped = service_.handle(kWhole);
  std::string body;
  kept.poll(body);
  EXPECT_EQ(kept.status(), 0);

  Reply refused = service_.handle(kStreamed);
  refused.poll(body);
  EXPECT_EQ(refused.status(), 503);
  EXPECT_TRUE(holds(body, "queue_full"));
  Reply never = service_.handle({"POST", "/v1/completions", R"({"prompt":["a","b","c"]})"});
  read_all(never);
  EXPECT_EQ(never.status(), 400);

  dropped.reset();
  Reply bad = service_.handle({"POST", "/v1/completions", R"({"prompt":[-1]})"});
  Reply admitted = service_.handle(kWhole);
  open();
  read_all(admitted);
  EXPECT_EQ(admitted.status(), 200);
  EXPECT_TRUE(read_all(kept).ends_with("data: [DONE]\n\n"));
  EXPECT_EQ(service_.queued(), 0);
}

TEST_F(Serving, AnAbandonedReplyCountsWhatItCost) {
  hold_at(4, false);
  Reply reply = service_.handle(kWhole);
  reached_.wait();
  const Summary summary = reply.summary();
  EXPECT_EQ(summary.route, "/v1/completions");
  EXPECT_EQ(summary.status, 0);
  EXPECT_EQ(summary.prompt_tokens, 3);
  EXPECT_EQ(summary.generated_tokens, 4);
  EXPECT_GT(summary.first_token_ms, 0);
}

TEST_F(Serving, InfillsTimeLimitEndsTheRequestAfterANewline) {
  const std::string newline = std::to_string(engine_.tokenizer().value().encode("\n").at(0));
  hold_at(2, false);
  Reply reply = service_.handle(
      {"POST", "/infill", R"({"prompt":"=","t_max_predict_ms":1e-9,"logit_bias":{")" + newline + R"(":100}})"});
  reached_.wait();
  EXPECT_TRUE(holds(read_all(reply), R"("content":"\n\n")"));
}

/// The places are the same whether the text is there at once or comes byte by byte.
void expect_places(const std::vector<std::string>& tokens, std::string_view text,
                   const std::vector<std::size_t>& expected) {
  for (const std::size_t first : {text.size(), std::size_t{0}}) {
    Aligner aligner;
    std::vector<std::size_t> places;
    for (std::size_t size = first; size <= text.size(); ++size) {
      while (places.size() < tokens.size()) {
        const auto place = aligner.place(tokens[places.size()], text.substr(0, size), size == text.size());
        if (!place) break;
        places.push_back(*place);
      }
    }
    EXPECT_EQ(places, expected) << text;
  }
}

TEST(Aligner, FollowsWhatTokenizersDoToText) {
  expect_places({" Das", " ist"}, "Das ist", {0, 3});
  expect_places({" ", "1", " a"}, "1 a", {0, 0, 1});
  expect_places({"a", "\xE2", "\x82", "\xAC", "b"}, "a€b", {0, 1, 1, 1, 4});
  expect_places({"\xE2", "\x82", "ab", "c"}, "\uFFFD\uFFFDabc", {0, 0, 6, 8});
  expect_places({"caf", "\u00E9", " au", " lait"}, "cafe\u0301 au lait", {0, 3, 6, 9});
  expect_places({"a", "?\n", "b"}, "a?", {0, 1, 2});
}

}  // namespace
}  // namespace unspool::server
