// The C API's engine calls, against transformers' results, and its primitives in a build without CUDA.

#include "unspool/c_api.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

namespace {

using Json = nlohmann::json;
using testing::HasSubstr;
using EngineHandle = std::unique_ptr<unspool_engine, decltype(&unspool_engine_close)>;
using StreamHandle = std::unique_ptr<unspool_stream, decltype(&unspool_stream_close)>;

constexpr const char* kLlama = "tests/data/tiny/llama";

Json expected_of(const std::string& model) { return Json::parse(std::ifstream(model + "/expected.json")); }

EngineHandle open_engine(const char* model) {
  unspool_engine* engine = nullptr;
  EXPECT_EQ(unspool_engine_open(model, R"({"device": "cpu", "dtype": "f32", "threads": 1})", &engine), UNSPOOL_OK)
      << unspool_last_error();
  return {engine, unspool_engine_close};
}

StreamHandle submit(const EngineHandle& engine, const Json& request) {
  unspool_stream* stream = nullptr;
  EXPECT_EQ(unspool_submit(engine.get(), request.dump().c_str(), &stream), UNSPOOL_OK) << unspool_last_error();
  return {stream, unspool_stream_close};
}

/// What a call gives through its last argument, or null.
template <class Call, class... Arguments>
Json json_from(Call call, Arguments... arguments) {
  char* text = nullptr;
  EXPECT_EQ(call(arguments..., &text), UNSPOOL_OK) << unspool_last_error();
  const std::unique_ptr<char, decltype(&unspool_free)> owner(text, unspool_free);
  return text != nullptr ? Json::parse(text) : Json();
}

void expect_near(const Json& numbers, const Json& expected) {
  ASSERT_EQ(numbers.size(), expected.size());
  for (std::size_t i = 0; i < numbers.size(); ++i)
    EXPECT_NEAR(numbers[i].get<double>(), expected[i].get<double>(), 1e-3);
}

void expect_refusal(unspool_status status, const char* param, const char* words) {
  EXPECT_EQ(status, UNSPOOL_INVALID_ARGUMENT) << words;
  EXPECT_STREQ(unspool_last_error_param(), param);
  EXPECT_THAT(unspool_last_error(), HasSubstr(words));
}

TEST(CApi, GeneratesWhatTransformersDoes) {
  const Json expected = expected_of(kLlama);
  const Json request{{"prompt", expected["prompt"]}, {"max_tokens", expected["token_ids"].size()}, {"logprobs", 0}};
  const EngineHandle engine = open_engine(kLlama);
  const Json choice = json_from(unspool_generate, engine.get(), request.dump().c_str()).at("choices").at(0);
  EXPECT_EQ(choice.at("token_ids"), expected["token_ids"]);
  expect_near(choice.at("logprobs"), expected["logprobs"]);
  EXPECT_EQ(json_from(unspool_engine_info, engine.get()).at("family"), "llama");
  EXPECT_THAT(unspool_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST(CApi, EventsJoinToTheResult) {
  const EngineHandle engine = open_engine(kLlama);
  const StreamHandle stream = submit(
      engine, {{"prompt", "def"}, {"max_tokens", 9}, {"n", 2}, {"temperature", 1}, {"seed", 3}, {"logprobs", 2}});
  std::vector<Json> events;
  for (Json event; !(event = json_from(unspool_stream_next, stream.get(), -1)).is_null();) events.push_back(event);
  const Json choices = json_from(unspool_stream_result, stream.get(), 0).at("choices");
  ASSERT_EQ(choices.size(), 2U);
  for (int index = 0; index < 2; ++index) {
    Json joined{{"text", ""}, {"score", choices[index].at("score")}};
    for (const Json& event : events) {
      if (event.at("choice") != index) continue;
      joined["text"].get_ref<std::string&>() += event.at("text").get<std::string>();
      joined["finish_reason"] = event.at("finish_reason");
      for (const char* key : {"token_ids", "logprobs", "top_logprobs"}) {
        for (const Json& item : event.at(key)) joined[key].push_back(item);
      }
    }
    EXPECT_EQ(joined, choices[index]);
  }
}

TEST(CApi, AStreamTimesOutIsCancelledAndOutlivesItsEngine) {
  unspool_engine* slow = nullptr;
  ASSERT_EQ(unspool_engine_open(kLlama, R"({"device": "reference", "max_batch": 1})", &slow), UNSPOOL_OK);
  EngineHandle engine(slow, unspool_engine_close);
  // With one sequence at a time, the last request starts only after tens of thousands of steps.
  std::vector<StreamHandle> streams;
  streams.reserve(1000);
  for (int i = 0; i < 1000; ++i)
    streams.push_back(submit(engine, {{"prompt", "a"}, {"max_tokens", 50}, {"min_tokens", 50}}));
  unspool_stream* last = streams.back().get();
  char* json = nullptr;
  EXPECT_EQ(unspool_stream_next(last, 0, &json), UNSPOOL_TIMEOUT);
  EXPECT_EQ(unspool_stream_result(last, 1, &json), UNSPOOL_TIMEOUT);
  EXPECT_EQ(unspool_stream_cancel(last), UNSPOOL_OK);
  engine.reset();
  EXPECT_EQ(json_from(unspool_stream_result, last, -1).at("choices").at(0).at("finish_reason"), "cancelled");
}

TEST(CApi, EmbedsAndReranksAsSentenceTransformersDoes) {
  for (const char* model : {"tests/data/pooling/bert", "tests/data/pooling/bert_reranker"}) {
    const Json expected = expected_of(model);
    const EngineHandle engine = open_engine(model);
    for (Json request : expected["cases"]) {
      const Json rows = request["rows"];
      request.erase("rows");
      request.update({{"texts", expected["texts"]}, {"truncate", true}});
      const Json result = json_from(unspool_embed, engine.get(), request.dump().c_str());
      EXPECT_GT(result.at("truncated_tokens").back(), 0);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        expect_near(
            request.contains("query") ? Json::array({result.at("scores").at(i)}) : result.at("embeddings").at(i),
            rows[i]);
      }
    }
  }
}

TEST(CApi, PassesOnTheOptionsOfEmbeddings) {
  const EngineHandle engine = open_engine("tests/data/pooling/bert");
  const auto embed = [&](const char* request) { return json_from(unspool_embed, engine.get(), request); };
  const Json plain = embed(R"({"texts": ["the river"], "query": null})");
  EXPECT_EQ(embed(R"({"texts": ["river"], "prompt_prefix": "the "})"), plain);
  EXPECT_NE(embed(R"({"texts": ["the river"], "normalize": false})"), plain);
  EXPECT_NE(embed(R"({"texts": ["the river"], "max_prompt_tokens": 3, "truncate": true})"), plain);
  EXPECT_EQ(embed(R"({"texts": [[5, 6]], "dimensions": 3})").at("embeddings").at(0).size(), 3U);

  char* json = nullptr;
  expect_refusal(unspool_embed(engine.get(), "[]", &json), "", "object");
  expect_refusal(unspool_embed(engine.get(), "{}", &json), "texts", "required");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": ["a", [-1]]})", &json), "texts", "texts[1]");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": [], "size": 1})", &json), "size", "not a field");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": [], "dimensions": 1.5})", &json), "dimensions", "integer");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": [], "truncate": 1})", &json), "truncate", "true or false");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": [], "query": 1})", &json), "query", "string");
}

TEST(CApi, RefusesBadInputAndClearsTheOutput) {
  const EngineHandle engine = open_engine(kLlama);
  unspool_engine* other = engine.get();
  expect_refusal(unspool_engine_open(nullptr, nullptr, &other), "model", "null");
  EXPECT_EQ(other, nullptr);
  expect_refusal(unspool_engine_open(kLlama, nullptr, nullptr), "engine", "null");
  expect_refusal(unspool_engine_open(kLlama, R"({"speed": 1})", &other), "speed", "speed");

  char stale = 0;
  char* json = &stale;
  expect_refusal(unspool_generate(nullptr, R"({"prompt": "a"})", &json), "engine", "null");
  EXPECT_EQ(json, nullptr);
  expect_refusal(unspool_generate(engine.get(), nullptr, &json), "request", "null");
  expect_refusal(unspool_generate(engine.get(), R"({"prompt": "a"})", nullptr), "result", "null");
  expect_refusal(unspool_generate(engine.get(), R"({"prompt": )", &json), "", "JSON");
  expect_refusal(unspool_generate(engine.get(), "{\"prompt\": \"\xff\"}", &json), "", "UTF-8");
  expect_refusal(unspool_generate(engine.get(), R"({"prompt": "a", "top_p": 2})", &json), "top_p", "top_p");
  expect_refusal(unspool_embed(engine.get(), R"({"texts": ["a"]})", &json), "model", "generate");
  expect_refusal(unspool_engine_info(nullptr, &json), "engine", "null");

  unspool_stream* stream = nullptr;
  expect_refusal(unspool_submit(engine.get(), R"({"prompt": [1000000]})", &stream), "prompt", "1000000");
  expect_refusal(unspool_stream_next(nullptr, 0, &json), "stream", "null");
  expect_refusal(unspool_stream_result(nullptr, 0, &json), "stream", "null");
  expect_refusal(unspool_stream_cancel(nullptr), "stream", "null");
  unspool_stream_close(nullptr);
  unspool_engine_close(nullptr);
  unspool_free(nullptr);

  json_from(unspool_generate, engine.get(), R"({"prompt": "a", "max_tokens": 1})");
  EXPECT_STREQ(unspool_last_error(), "");
}

TEST(CApi, EachThreadHasItsOwnError) {
  unspool_stream_cancel(nullptr);
  std::thread([] {
    EXPECT_STREQ(unspool_last_error(), "");
    unspool_engine_info(nullptr, nullptr);
  }).join();
  EXPECT_STREQ(unspool_last_error(), "stream is null");
}

TEST(CApi, PrimitivesSayThatABuildHasNoCuda) {
  const auto expect_no_gpu = []<class... Arguments>(unspool_status (*call)(Arguments...)) {
    EXPECT_EQ(call(Arguments{}...), UNSPOOL_NO_GPU);
    EXPECT_THAT(unspool_last_error(), HasSubstr("UNSPOOL_CUDA"));
  };
  expect_no_gpu(unspool_sort);
  expect_no_gpu(unspool_sort_pairs);
  expect_no_gpu(unspool_argsort);
  expect_no_gpu(unspool_top_k);
  expect_no_gpu(unspool_inclusive_scan);
  expect_no_gpu(unspool_exclusive_scan);
  expect_no_gpu(unspool_gemm);
  expect_no_gpu(unspool_sample);
}

}  // namespace
