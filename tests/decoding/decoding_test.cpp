#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "checkpoint/config.h"
#include "decoding/settings.h"
#include "decoding/stop_matcher.h"
#include "unspool/error.h"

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

/// For a prompt of 4 tokens and a context of 200.
Settings resolve(const std::string& model, const std::string& request) {
  const ModelDefaults defaults = read_model_defaults(Config::parse(model, "model.json").json(), "model.json");
  return resolve_settings(parse_request(request, {.prompt = "text"}), {1, 2, 3, 4}, defaults,
                          {.vocabulary = 50, .context = 200});
}

std::string refusal(const std::string& model, const std::string& request) {
  try {
    resolve(model, request);
  } catch (const InputError& error) {
    return error.param() + " | " + error.what();
  }
  return "accepted";
}

std::tuple<float, int, float> sampling(const std::string& model, const std::string& request) {
  const Settings settings = resolve(model, request);
  EXPECT_EQ(settings.seed.has_value(), settings.sampling.temperature > 0);
  return {settings.sampling.temperature, settings.sampling.top_k, settings.sampling.top_p};
}

TEST(Settings, SamplingIsAskedForByTheRequestOrByDoSample) {
  const std::string filters = R"("temperature":0.5,"top_k":20,"top_p":0.75})";
  const std::tuple greedy{0.F, 0, 1.F};
  EXPECT_EQ(sampling("{}", "{}"), greedy);
  EXPECT_EQ(sampling("{" + filters, "{}"), greedy);
  EXPECT_EQ(sampling(R"({"do_sample":true,)" + filters, "{}"), std::tuple(0.5F, 20, 0.75F));
  EXPECT_EQ(sampling(R"({"do_sample":true,)" + filters, R"({"temperature":0,"top_k":5})"), greedy);
  EXPECT_EQ(sampling("{" + filters, R"({"top_k":5})"), std::tuple(0.5F, 5, 0.75F));
  EXPECT_EQ(sampling(R"({"do_sample":true})", "{}"), std::tuple(1.F, 0, 1.F));
  EXPECT_EQ(sampling(R"({"temperature":0})", R"({"top_p":0.5})"), std::tuple(1.F, 0, 0.5F));
  EXPECT_EQ(sampling("{}", R"({"temperature":1e-300,"top_k":1073741824})"), std::tuple(1e-30F, 0, 1.F));
}

TEST(Settings, LengthComesFromTheRequestThenTheModelAndEndsAtTheContext) {
  EXPECT_EQ(resolve("{}", "{}").max_length, 4 + 128);
  EXPECT_EQ(resolve(R"({"max_length":20})", "{}").max_length, 20);
  EXPECT_EQ(resolve(R"({"max_length":20,"max_new_tokens":30})", "{}").max_length, 4 + 30);
  EXPECT_EQ(resolve(R"({"max_new_tokens":30})", R"({"max_tokens":0})").max_length, 4);
  EXPECT_EQ(resolve("{}", R"({"max_tokens":2147483647})").max_length, 200);
  EXPECT_EQ(refusal(R"({"max_length":4})", "{}"),
            "max_tokens | the prompt has 4 tokens, but model.json sets max_length to 4; set max_tokens to override it");
}

TEST(Settings, EndTokensAndStopStrings) {
  EXPECT_EQ(resolve(R"({"eos_token_id":7})", "{}").end_tokens, std::vector{7});
  EXPECT_EQ(resolve(R"({"eos_token_id":[7,9]})", "{}").end_tokens, (std::vector{7, 9}));
  EXPECT_TRUE(resolve(R"({"eos_token_id":7})", R"({"ignore_eos":true})").end_tokens.empty());
  EXPECT_EQ(resolve(R"({"stop_strings":"x"})", "{}").stop, Strings{"x"});
  EXPECT_TRUE(resolve(R"({"stop_strings":"x"})", R"({"stop":[]})").stop.empty());
}

TEST(Settings, AnUnimplementedSettingIsRefusedOnlyWhereItWouldAct) {
  EXPECT_EQ(refusal(R"({"repetition_penalty":1.1})", "{}"),
            "repetition_penalty | model.json sets repetition_penalty to 1.1, which is not implemented; to run without "
            "it, set repetition_penalty to 1 (--repetition-penalty 1)");
  EXPECT_EQ(refusal(R"({"repetition_penalty":1.1})", R"({"repetition_penalty":1.0})"), "accepted");
  EXPECT_EQ(refusal(R"({"repetition_penalty":1.1})", R"({"max_tokens":0,"echo":true})"), "accepted");
  EXPECT_EQ(refusal(R"({"repetition_penalty":1.0,"bad_words_ids":null,"length_penalty":2})", "{}"), "accepted");
  EXPECT_EQ(refusal(R"({"min_p":0.1})", "{}"), "accepted");
  EXPECT_TRUE(refusal(R"({"min_p":0.1})", R"({"temperature":1})").starts_with("min_p |"));
  EXPECT_TRUE(refusal(R"({"num_beams":4})", "{}").starts_with("num_beams |"));
  EXPECT_EQ(refusal(R"({"num_beams":4})", R"({"temperature":1})"), "accepted");
  EXPECT_TRUE(refusal(R"({"forced_bos_token_id":0})", "{}").starts_with("forced_bos_token_id |"));
}

TEST(Settings, EveryUnimplementedSettingCanBeSwitchedOffAsItsErrorSays) {
  for (const UnimplementedSetting& setting : kUnimplementedSettings) {
    const std::string model = R"({"do_sample":true,")" + std::string(setting.key) + R"(":3})";
    const std::string field(setting.field());
    EXPECT_TRUE(refusal(model, "{}").starts_with(field + " |")) << model;
    EXPECT_EQ(refusal(model, "{\"" + field + "\":" + std::string(setting.neutral) + "}"), "accepted");
  }
}

TEST(Settings, AWrongValueNamesItsField) {
  for (const std::string field : {R"(top_p":1.5)",      R"(top_p":"0.5")",   R"(top_k":-1)",
                                  R"(top_k":1.5)",      R"(max_tokens":-1)", R"(max_tokens":1e12)",
                                  R"(temperature":-1)", R"(seed":-1)",       R"(seed":18446744073709551616)",
                                  R"(logprobs":21)",    R"(logprobs":true)", R"(n":0)",
                                  R"(echo":1)",         R"(stop":"")",       R"(stop":[1])",
                                  R"(stop":{"a":"b"})", R"(prompt":[1.5])",  R"(prompt":7)",
                                  R"(suffix":"x")",     R"(min_p":0.1)"}) {
    EXPECT_TRUE(refusal("{}", "{\"" + field + "}").starts_with(field.substr(0, field.find('"')) + " |")) << field;
  }
  EXPECT_EQ(refusal(R"({"eos_token_id":"</s>"})", "{}"),
            R"( | model.json: eos_token_id must be a token id or an array of them, not "</s>")");
  EXPECT_EQ(resolve("{}", R"({"seed":18446744073709551615,"top_k":2.0,"n":null})").seed, ~std::uint64_t{0});
}

}  // namespace
}  // namespace unspool
