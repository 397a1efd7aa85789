#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "checkpoint/config.h"
#include "request/checks.h"
#include "request/settings.h"
#include "unspool/error.h"

namespace unspool {
namespace {

using Strings = std::vector<std::string>;

using Tokens = std::vector<TokenId>;

constexpr ModelLimits kDecoder{.vocabulary = 50, .context = 200};
constexpr ModelLimits kTranslator{.vocabulary = 50, .context = 8, .has_encoder = true};

/// A word's tokens are its length and 0.
Settings resolve(const std::string& model, const Request& request, const ModelLimits& limits = kDecoder,
                 const std::string& config = "{}") {
  const ModelDefaults defaults = read_model_defaults(Config::parse(model, "model.json").json(), "model.json",
                                                     Config::parse(config, "config.json").json());
  const auto encode = [](std::string_view word) { return Tokens{static_cast<TokenId>(word.size()), 0}; };
  check_request(request);
  return resolve_settings({request, std::get<Tokens>(request.prompt), encode}, defaults, limits);
}

/// For a prompt of 4 tokens, unless the request has its own.
Settings resolve(const std::string& model, const std::string& request, const ModelLimits& limits = kDecoder) {
  return resolve(model, parse_request(request, {.prompt = Tokens{1, 2, 3, 4}}), limits);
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

TEST(Settings, PenaltiesActAlwaysAndTheDecayOnlyInADraw) {
  const std::string fields = R"("repetition_penalty":1e300,"presence_penalty":0.5,"frequency_penalty":-1,)"
                             R"("no_repeat_ngram_size":3,"top_p_decay":0.25,"top_p_min":0.125,"top_p_reset_id":7})";
  const auto penalties = [](const SamplingParams& p) {
    return std::tuple(p.repetition_penalty, p.presence_penalty, p.frequency_penalty, p.no_repeat_ngram_size,
                      p.prompt_length);
  };
  const auto decay = [](const SamplingParams& p) { return std::tuple(p.top_p_decay, p.top_p_min, p.top_p_reset); };
  const SamplingParams greedy = resolve("{}", "{" + fields).sampling;
  const SamplingParams drawn = resolve("{}", R"({"temperature":1,)" + fields).sampling;
  EXPECT_EQ(penalties(greedy), std::tuple(1e20F, 0.5F, -1.F, 3, 4));
  EXPECT_EQ(penalties(drawn), penalties(greedy));
  EXPECT_EQ(decay(greedy), decay({}));
  EXPECT_EQ(decay(drawn), std::tuple(0.25F, 0.125F, 7));
}

TEST(Settings, ARefusalGivesTheFieldsRange) {
  EXPECT_EQ(refusal("{}", R"({"top_p":1.5})"), "top_p | top_p must be between 0 and 1, not 1.5");
  EXPECT_EQ(refusal("{}", R"({"top_k":-2000000000})"), "top_k | top_k must be 0 or more, not -2000000000");
  EXPECT_EQ(refusal("{}", R"({"top_p_decay":0})"), "top_p_decay | top_p_decay must be above 0, not 0");
  EXPECT_EQ(refusal("{}", R"({"top_p_decay":2})"), "top_p_decay | top_p_decay must be between 0 and 1, not 2");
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

int beams(const std::string& model, const std::string& request) {
  const Settings settings = resolve(model, request);
  EXPECT_FALSE(settings.beams && settings.seed);
  return settings.beams ? settings.beams->width : settings.seed ? 0 : 1;
}

TEST(Settings, ARequestChoosesBetweenBeamsAndSampling) {
  constexpr int kSamples = 0;
  EXPECT_EQ(beams(R"({"num_beams":4})", "{}"), 4);
  EXPECT_EQ(beams(R"({"num_beams":4})", R"({"temperature":0})"), 4);
  EXPECT_EQ(beams(R"({"num_beams":4})", R"({"min_p":0.1})"), kSamples);
  EXPECT_EQ(beams(R"({"num_beams":4})", R"({"num_beams":1,"min_p":0})"), 1);
  EXPECT_EQ(beams(R"({"do_sample":true,"top_k":5})", R"({"num_beams":3})"), 3);
  EXPECT_EQ(beams(R"({"do_sample":true,"num_beams":4})", R"({"num_beams":1})"), kSamples);
  EXPECT_EQ(beams("{}", R"({"num_beams":3,"temperature":0,"top_k":5})"), 3);
}

TEST(Settings, FieldsThatConflictAreRefusedByName) {
  EXPECT_TRUE(refusal("{}", R"({"num_beams":2,"top_p":0.5})").starts_with("num_beams | num_beams is 2, but top_p"));
  EXPECT_TRUE(refusal(R"({"do_sample":true,"num_beams":4})", "{}").starts_with("num_beams | model.json"));
  EXPECT_TRUE(refusal(R"({"num_beams":2})", R"({"n":3})").starts_with("n | n is 3, but num_beams is 2"));
  EXPECT_EQ(refusal("{}", R"({"min_tokens":6,"max_tokens":5})"), "min_tokens | min_tokens is 6, but max_tokens is 5");
  EXPECT_EQ(refusal(R"({"min_length":56})", R"({"max_tokens":5})"), "accepted");
}

TEST(Settings, TheMinimumLengthComesFromTheRequestThenNewTokensThenTheWhole) {
  const auto min_length = [](const std::string& model, const std::string& request) {
    const Settings settings = resolve(R"({"eos_token_id":7,"min_length":10)" + model + "}", request);
    return settings.rules ? settings.rules->min_length : 0;
  };
  EXPECT_EQ(min_length("", "{}"), 10);
  EXPECT_EQ(min_length(R"(,"min_new_tokens":2)", "{}"), 4 + 2);
  EXPECT_EQ(min_length(R"(,"min_new_tokens":2)", R"({"min_tokens":3})"), 4 + 3);
  EXPECT_EQ(min_length("", R"({"ignore_eos":true})"), 0);
}

TEST(Settings, NoLastTokenIsForcedAtTheEndOfTheContext) {
  const std::string model = R"({"forced_eos_token_id":[7]})";
  EXPECT_EQ(resolve(model, R"({"max_tokens":196})").choose(0, 199).forced, 7);
  EXPECT_EQ(resolve(model, R"({"max_tokens":197})").choose(0, 199).forced, std::nullopt);
}

TEST(Settings, ADecoderStartsFromItsTokenThenTheConfigsThenTheBeginToken) {
  const auto start = [](const std::string& model, const std::string& config) {
    return resolve(model, {.prompt = Tokens{1}}, kTranslator, config).prompt;
  };
  EXPECT_EQ(start(R"({"decoder_start_token_id":5})", R"({"decoder_start_token_id":6})"), Tokens{5});
  EXPECT_EQ(start(R"({"bos_token_id":7})", R"({"decoder_start_token_id":6})"), Tokens{6});
  EXPECT_EQ(start(R"({"bos_token_id":7})", "{}"), Tokens{7});
  EXPECT_THROW(start("{}", "{}"), InputError);
  EXPECT_THROW(start(R"({"decoder_start_token_id":50})", "{}"), InputError);
}

TEST(Settings, ByDefaultATranslationMayFillTheContext) {
  const ModelDefaults defaults{.forced_last = 0, .start_token = 1};
  const ModelLimits limits{.vocabulary = 10, .context = 500, .has_encoder = true};
  const Request request;
  const Settings settings = resolve_settings({.request = request, .prompt = {2, 3}}, defaults, limits);
  EXPECT_EQ(settings.max_length, 500);
  EXPECT_EQ(settings.default_max_tokens, std::nullopt);
  EXPECT_TRUE(settings.forced.empty());  // An end token there would hide the cut.
}

TEST(Settings, TruncateKeepsAPromptsEndAndASourcesStart) {
  const std::string model = R"({"bos_token_id":1,"eos_token_id":2})";
  const auto cut = [&](const Tokens& prompt, int max_tokens, bool has_encoder) {
    const Request request{.prompt = prompt, .max_tokens = max_tokens, .truncate = true};
    const Settings settings = resolve(model, request, {.vocabulary = 50, .context = 6, .has_encoder = has_encoder});
    const Tokens& kept = has_encoder ? settings.source : settings.prompt;
    EXPECT_EQ(settings.truncated, std::ssize(prompt) - std::ssize(kept));
    return kept;
  };
  EXPECT_EQ(cut({1, 3, 4, 5, 6, 7, 8}, 2, false), (Tokens{1, 6, 7, 8}));
  EXPECT_EQ(cut({9, 3, 4, 5, 6, 7}, 99, false), (Tokens{5, 6, 7}));
  EXPECT_EQ(cut({9, 3, 4, 5, 6, 7, 8}, 0, false), (Tokens{3, 4, 5, 6, 7, 8}));
  EXPECT_EQ(cut({1, 3, 4, 5, 6}, 99, false), (Tokens{1, 3, 4, 5, 6}));
  EXPECT_EQ(cut({1, 3, 4, 5, 6, 7, 8, 2}, 99, true), (Tokens{1, 3, 4, 5, 6, 2}));
  EXPECT_EQ(cut({1, 3, 4, 5, 6, 7, 8}, 99, true), (Tokens{1, 3, 4, 5, 6, 7}));
}

TEST(RequestFlags, ListsGatherTheirWords) {
  Request request{.prompt = Tokens{1}};
  set_request_field(request, "bad_words", Strings{"12", "[3,4]", R"(["null",[5]])", "[]"});
  EXPECT_EQ(request.bad_words, (std::vector<BadWord>{"12", Tokens{3, 4}, "null", Tokens{5}}));
  EXPECT_EQ(resolve(R"({"eos_token_id":5})", request).rules->bad_words,
            (std::vector<Tokens>{{2, 0}, {3, 0}, {3, 4}, {4, 0}, {5}, {5, 0}}));
  set_request_field(request, "logit_bias", Strings{"3=+.5", R"({"4":-100})"});
  EXPECT_EQ(request.logit_bias, (std::map<TokenId, double>{{3, 0.5}, {4, -100}}));
  set_request_field(request, "early_stopping", Strings{"never"});
  EXPECT_EQ(request.early_stopping, EarlyStopping::kNever);
}

TEST(Settings, ASettingThatCannotBeFollowedIsRefusedOnlyWhereItWouldAct) {
  EXPECT_EQ(refusal(R"({"guidance_scale":1.5})", "{}"),
            "guidance_scale | model.json sets guidance_scale to 1.5, which is not implemented; to run without it, set "
            "guidance_scale to 1 (--guidance-scale 1)");
  EXPECT_EQ(refusal(R"({"num_beams":99})", "{}"),
            "num_beams | model.json sets num_beams to 99, but num_beams must be between 1 and 64, not 99; to run "
            "without it, set num_beams to 1 (--num-beams 1)");
  EXPECT_EQ(refusal(R"({"guidance_scale":1.5})", R"({"max_tokens":0,"echo":true})"), "accepted");
  EXPECT_EQ(refusal(R"({"guidance_scale":1.0,"bad_words_ids":null,"forced_bos_token_id":false})", "{}"), "accepted");
  EXPECT_EQ(refusal(R"({"typical_p":0.1,"num_beam_groups":2})", "{}"), "accepted");
  EXPECT_TRUE(refusal(R"({"typical_p":0.1})", R"({"temperature":1})").starts_with("typical_p |"));
  EXPECT_TRUE(refusal(R"({"num_beam_groups":2})", R"({"num_beams":4})").starts_with("num_beam_groups |"));
}

// Scripts and programs rely on these names and values, so the list is spelled out and may only grow.
TEST(Settings, EachSettingOfAModelCanBeSwitchedOffInAllThreeWays) {
  const std::vector<std::pair<std::string, Strings>> names_by_value = {
      {"1", {"repetition_penalty", "encoder_repetition_penalty", "guidance_scale", "num_beams", "typical_p"}},
      {"0",
       {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_tokens", "penalty_alpha", "min_p",
        "epsilon_cutoff", "eta_cutoff"}},
      {"[]",
       {"bad_words", "sequence_bias", "suppress_tokens", "begin_suppress_tokens", "force_words_ids", "constraints",
        "forced_decoder_ids"}},
      {"false",
       {"forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "watermarking_config",
        "dola_layers", "token_healing", "max_time", "top_h"}}};
  const auto is_plain = [](const std::string& model, const Request& request) {
    try {
      const Settings settings = resolve(model, request);
      return settings.seed && !settings.rules && !settings.sampling.uses_history() && settings.forced.empty() &&
             settings.sampling.min_p == 0;
    } catch (const InputError&) {
      return false;
    }
  };
  const Request bare{.prompt = Tokens{1}};
  for (const auto& [neutral, names] : names_by_value) {
    for (const std::string& name : names) {
      const std::string key = name == "min_tokens" ? "min_length" : name == "bad_words" ? "bad_words_ids" : name;
      Request flagged = bare;
      set_request_field(flagged, name, Strings{neutral});
      Request switched = bare;
      switched.switched_off = {name};
      for (const char* value : {"3", "0.5", "[[3]]"}) {
        const std::string model = fmt::format(R"({{"do_sample":true,"eos_token_id":7,"{}":{}}})", key, value);
        EXPECT_FALSE(is_plain(model, bare)) << model;
        EXPECT_TRUE(is_plain(model, flagged)) << model;
        EXPECT_TRUE(is_plain(model, switched)) << model;
        EXPECT_TRUE(is_plain(model, parse_request(fmt::format(R"({{"{}":{}}})", name, neutral), bare))) << model;
      }
      EXPECT_FALSE(resolve("{}", flagged).seed) << name;
    }
  }
}

TEST(Settings, AWrongValueNamesItsField) {
  for (const std::string field : {R"(top_p":1.5)",
                                  R"(top_p":"0.5")",
                                  R"(top_k":-1)",
                                  R"(top_k":1.5)",
                                  R"(max_tokens":-1)",
                                  R"(max_tokens":1e12)",
                                  R"(temperature":-1)",
                                  R"(seed":-1)",
                                  R"(seed":18446744073709551616)",
                                  R"(logprobs":21)",
                                  R"(logprobs":true)",
                                  R"(n":0)",
                                  R"(echo":1)",
                                  R"(stop":"")",
                                  R"(stop":[1])",
                                  R"(stop":{"a":"b"})",
                                  R"(prompt":[1.5])",
                                  R"(prompt":7)",
                                  R"(infix":"x")",
                                  R"(min_p":1.1)",
                                  R"(min_tokens":-1)",
                                  R"(top_p_decay":0)",
                                  R"(top_p_decay":1.1)",
                                  R"(top_p_min":2)",
                                  R"(top_p_reset_id":50)",
                                  R"(repetition_penalty":0)",
                                  R"(no_repeat_ngram_size":-1)",
                                  R"(presence_penalty":2.1)",
                                  R"(frequency_penalty":-3)",
                                  R"(logit_bias":[1])",
                                  R"(logit_bias":{"a":1})",
                                  R"(logit_bias":{"50":1})",
                                  R"(logit_bias":{"1":101})",
                                  R"(bad_words":[1])",
                                  R"(bad_words":[[]])",
                                  R"(bad_words":[""])",
                                  R"(bad_words":[[50]])",
                                  R"(num_beams":0)",
                                  R"(num_beams":65)",
                                  R"(length_penalty":"2")",
                                  R"(early_stopping":"always")",
                                  R"(early_stopping":1)",
                                  R"(diversity_rate":-1)",
                                  R"(truncate":1)",
                                  R"(typical_p":0.5)"}) {
    EXPECT_TRUE(refusal("{}", "{\"" + field + "}").starts_with(field.substr(0, field.find('"')) + " |")) << field;
  }
  EXPECT_EQ(refusal(R"({"eos_token_id":"</s>"})", "{}"),
            R"( | model.json: eos_token_id must be a token id or an array of them, not "</s>")");
  EXPECT_EQ(resolve("{}", R"({"seed":18446744073709551615,"top_k":2.0,"n":null})").seed, ~std::uint64_t{0});
}

}  // namespace
}  // namespace unspool
