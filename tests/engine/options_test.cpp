#include "unspool/options.h"

#include <gtest/gtest.h>

#include <tuple>

#include "unspool/error.h"

namespace unspool {
namespace {

auto values_of(const EngineOptions& o) {
  return std::tuple(o.device, o.tier, o.dtype, o.quantize, o.threads, o.context, o.max_batch, o.memory, o.step_tokens,
                    o.cache_tokens, o.prefix_cache, o.speculate, o.fim_template);
}

template <class Set>
std::string refused_param(Set set) {
  try {
    set();
  } catch (const InputError& error) {
    return error.param();
  }
  return "accepted";
}

TEST(EngineOptions, FlagsAndJsonSetTheSameMembers) {
  const EngineOptions expected{.device = "cpu",
                               .tier = "mma",
                               .dtype = "f16",
                               .threads = 2,
                               .context = 3,
                               .max_batch = 4,
                               .memory = 1536,
                               .step_tokens = 5,
                               .cache_tokens = 6,
                               .prefix_cache = false,
                               .fim_template = "7",
                               .quantize = "int8"};
  EngineOptions flags;
  for (const auto& [name, word] : {std::pair<const char*, const char*>{"device", "cpu"},
                                   {"tier", "mma"},
                                   {"dtype", "f16"},
                                   {"threads", "2"},
                                   {"context", "3"},
                                   {"max_batch", "4"},
                                   {"memory", "1.5KiB"},
                                   {"step_tokens", "5"},
                                   {"cache_tokens", "6"},
                                   {"prefix_cache", "off"},
                                   {"speculate", "on"},
                                   {"fim_template", "7"},
                                   {"quantize", "int8"}}) {
    set_engine_option(flags, name, word);
  }
  EXPECT_EQ(values_of(flags), values_of(expected));
  const EngineOptions json = parse_engine_options(
      R"({"device":"cpu","tier":"mma","dtype":"f16","threads":2,"context":3,"max_batch":null,"memory":" 1.536 kb",)"
      R"("step_tokens":5,"cache_tokens":6,"prefix_cache":false,"fim_template":"7","quantize":"int8"})",
      {.max_batch = 4});
  EXPECT_EQ(values_of(json), values_of(expected));
}

TEST(EngineOptions, AListIsAnArrayOrHasCommas) {
  for (const char* json : {R"({"memory":["2KB",3],"layers":[20,0],"cpu_experts":7})",
                           R"({"memory":"2KB, 3B","layers":"20, 0","cpu_experts":"7"})"}) {
    const EngineOptions options = parse_engine_options(json, {.memory = 1});
    EXPECT_EQ(std::tuple(options.memory, options.device_memory, options.layers, options.cpu_experts),
              std::tuple(0U, std::vector<std::size_t>{2000, 3}, std::vector{20, 0}, "7"));
  }
  EXPECT_EQ(parse_engine_options(R"({"cpu_experts":true})").cpu_experts, "on");
}

TEST(EngineOptions, AWrongValueNamesItsOption) {
  for (const std::string option :
       {R"(device":0)", R"(threads":"2")", R"(threads":1.5)", R"(memory":-1)", R"(memory":"8XB")", R"(memory":"nan")",
        R"(cache_tokens":"8k")", R"(speculate":"off")", R"(colour":null)"}) {
    EXPECT_EQ(refused_param([&] { parse_engine_options("{\"" + option + "}"); }), option.substr(0, option.find('"')));
  }
  EngineOptions options;
  for (const char* word : {"", "0", "-1", "2x", "1.5", "99999999999"}) {
    EXPECT_EQ(refused_param([&] { set_engine_option(options, "max_batch", word); }), "max_batch") << word;
  }
  EXPECT_EQ(refused_param([&] { set_engine_option(options, "speculate", "true"); }), "speculate");
  EXPECT_EQ(refused_param([] { Engine("no model", {.max_batch = 4097}); }), "max_batch");
}

}  // namespace
}  // namespace unspool
