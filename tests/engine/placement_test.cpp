// Models that do not lie on one device. The work is small enough for kernels that run on the host.

#include <gmock/gmock.h>

#include <fstream>
#include <sstream>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "engine/requests.h"
#include "support/scratch_folder.h"
#include "unspool/options.h"

namespace unspool::testing {
namespace {

using test::ScratchFolder;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

const std::string kTiny = "tests/data/tiny/";

class Placing : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const auto obstacle = cuda::obstacle(0)) GTEST_SKIP() << "needs a GPU: " << *obstacle;
  }

  /// Takes flags as a user types them, and keeps the line that is logged.
  EngineOptions options_of(const std::string& flags) {
    EngineOptions options{.tier = "simt", .threads = 1, .context = 32, .max_batch = 3, .step_tokens = 16};
    std::istringstream words(flags);
    for (std::string name, value; words >> name >> value;) {
      std::ranges::replace(name, '-', '_');
      set_engine_option(options, name.substr(2), value);
    }
    options.callbacks.on_log = [this](std::string_view text) { line = text; };
    return options;
  }

  Engine open(const std::string& model, const std::string& flags) { return Engine(kTiny + model, options_of(flags)); }

  std::string error_of(const std::string& model, const std::string& flags) {
    try {
      open(model, flags);
    } catch (const InputError& error) {
      return error.param() + ": " + error.what();
    }
    return "accepted";
  }

  /// With every bit of the log-probabilities.
  static std::string output_of(Engine& engine) {
    const std::vector<Request> requests = {
        {.prompt = some_ids(14, 1), .max_tokens = 4, .ignore_eos = true, .temperature = 1, .seed = 1, .logprobs = 2},
        {.prompt = some_ids(3, 2), .max_tokens = 3, .ignore_eos = true, .logprobs = 0, .num_beams = 2}};
    const std::vector<Result> results = run_together(engine, requests);
    return to_json(results[0], requests[0], 0) + to_json(results[1], requests[1], 0);
  }

  static std::size_t taken_by(const Engine& engine) {
    const EngineInfo& info = engine.info();
    return info.weight_bytes + info.workspace_bytes + info.cache_bytes + cuda::driver_bytes(0);
  }

  /// One byte too little for a whole context beside the model, as those flags place it.
  std::string just_too_little(const std::string& model, const std::string& flags) {
    cap = taken_by(open(model, flags + " --cache-tokens 1")) - 1;
    return " --memory " + std::to_string(cap);
  }

  std::string line;
  std::size_t cap = 0;
};

TEST_F(Placing, OneCardNamedTwiceGivesTheBitsOfThatCard) {
  for (const char* model : {"llama", "gemma3-text"}) {
    Engine whole = open(model, "--device cuda");
    EXPECT_EQ(whole.info().placement, "");
    Engine parts = open(model, "--device cuda:0,cuda:0");
    EXPECT_EQ(parts.info().device, "cuda:0,cuda:0");
    EXPECT_THAT(line, ContainsRegex("placed as --device cuda:0,cuda:0 --layers [1-9],[1-9]$"));
    EXPECT_EQ(output_of(parts), output_of(whole)) << model;
  }
}

TEST_F(Placing, TheCpuTakesNoLayerThatTheGpuHasRoomFor) {
  EXPECT_EQ(open("llama", "--device cuda:0,cpu").info().device, "cuda:0");
}

TEST_F(Placing, ADenseModelThatDoesNotFitIsSplitAndCanBePlacedSoAgain) {
  const std::string memory = just_too_little("llama", "--device auto");
  Engine found = open("llama", memory);
  EXPECT_EQ(found.info().device, "cuda:0,cpu");
  EXPECT_LE(taken_by(found), cap);
  EXPECT_GT(found.info().host_bytes, 0U);
  EXPECT_THAT(line, ContainsRegex("placed as --device cuda:0,cpu --layers [1-9],[0-9]: the CPU has .*; faster "));

  Engine again = open("llama", found.info().placement);
  EXPECT_EQ(again.info().placement, found.info().placement);
  EXPECT_EQ(output_of(again), output_of(found));
}

TEST_F(Placing, ExpertsLeaveTheGpuFirstAndOnlyAsFarAsTheyMust) {
  const std::string memory = just_too_little("qwen3_moe", "--device cuda");
  Engine found = open("qwen3_moe", "--device cuda" + memory);
  EXPECT_EQ(found.info().placement, "--device cuda:0 --cpu-experts 1");
  EXPECT_LE(taken_by(found), cap);
  EXPECT_THAT(line, HasSubstr("the CPU has the experts of 1 of 2 layers; faster "));
  Engine again = open("qwen3_moe", found.info().placement);
  EXPECT_EQ(output_of(again), output_of(found));

  EXPECT_THAT(error_of("qwen3_moe", "--device cuda --cpu-experts off" + memory),
              ContainsRegex("^memory: the model needs .* and the GPU's driver takes up to"));
  EXPECT_THAT(open("qwen3_moe", "--device cuda --cpu-experts on").info().placement, HasSubstr("--cpu-experts 2"));
  EXPECT_THAT(open("qwen3_moe", "--device cuda:0,cpu --cpu-experts off" + memory).info().placement,
              ContainsRegex("--layers [0-9],[0-9] --cpu-experts 0"));
}

TEST_F(Placing, LayersAndExpertsMayBothLeave) {
  Engine engine = open("qwen3_moe", "--device cpu,cuda:0 --layers 1,1 --cpu-experts on");
  EXPECT_EQ(engine.info().placement, "--device cuda:0,cpu --layers 1,1 --cpu-experts 2");
  const Request request{.prompt = some_ids(9, 1), .max_tokens = 5, .ignore_eos = true};
  EXPECT_EQ(engine.generate(request).choices.at(0).token_ids,
            Engine("tests/data/tiny/qwen3_moe", {.device = "reference"}).generate(request).choices.at(0).token_ids);
}

TEST_F(Placing, AKnownPromptGetsItsContextBeforeTheGpuGetsEveryLayer) {
  const ScratchFolder folder;
  std::ofstream(folder.path() / "long.json") << R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 64,
      "num_hidden_layers": 4, "num_attention_heads": 1, "vocab_size": 64, "max_position_embeddings": 8192})";
  EngineOptions options = options_of("--context 3000 --cache-tokens 1 --max-batch 1");
  options.allow_random_weights = true;
  const std::string model = (folder.path() / "long.json").string();
  options.memory = taken_by(Engine(model, options)) + 200'000;
  options.context = 0;
  EXPECT_EQ(Engine(model, options).info().device, "cuda:0");
  options.workload = {{.prompt = std::vector<TokenId>(4000), .max_tokens = 1}};
  const Engine placed(model, options);
  EXPECT_EQ(placed.info().device, "cuda:0,cpu");
  EXPECT_GT(placed.info().context, 4000);
}

TEST_F(Placing, OfSeveralModelsTheLargestIsPlacedBesideTheOthers) {
  const std::vector<std::string> models = {kTiny + "qwen3_moe", kTiny + "llama"};
  EngineOptions options = options_of("--cache-tokens 1");
  std::vector<Engine> engines = load_engines(models, options);
  options.memory = taken_by(engines[0]) + taken_by(engines[1]) - cuda::driver_bytes(0) - engines[0].info().cache_bytes -
                   engines[1].info().cache_bytes;
  engines = load_engines(models, options);
  EXPECT_THAT(engines[0].info().device, HasSubstr("cuda:0"));
  EXPECT_THAT(engines[1].info().device, HasSubstr("cuda:0"));
  EXPECT_GT(engines[0].info().host_bytes + engines[1].info().host_bytes, 0U);
  EXPECT_LE(taken_by(engines[0]) + taken_by(engines[1]) - cuda::driver_bytes(0), options.memory);
}

TEST_F(Placing, WhatFitsNowhereIsRefused) {
  EXPECT_THAT(error_of("llama", "--device cuda:0,cpu --layers 1,1 --memory 60GB,1KB"),
              HasSubstr("memory: the model's part on cpu needs"));
  EXPECT_THAT(error_of("qwen3_moe", "--device cuda:0,cpu --cpu-experts on --memory 60GB,1KB"),
              HasSubstr("memory: the experts in host memory need"));
  EXPECT_THAT(error_of("llama", "--device cuda:0,cuda:0 --memory 1MB"),
              HasSubstr("memory: the model's part on cuda:0 needs"));
}

TEST_F(Placing, AWrongFlagIsNamed) {
  for (const auto& [flags, error] :
       {std::pair{"--device cuda:0,", "device: device must be"},
        {"--device cuda:0,auto", "device: device must be"},
        {"--device cpu,cuda,cpu", "device: device names the CPU 2 times"},
        {"--device cuda,cuda,cuda", "device: device names 3 GPUs"},
        {"--device cuda --layers 1,1", "layers: layers has a list of 2"},
        {"--device cuda,cpu --layers 1,2", "layers: layers adds up to 3, but the model has 2"},
        {"--device cuda,cpu --layers 0,2", "layers: layers must give each GPU"},
        {"--device cuda,cpu --layers 1,x", "layers: layers must be whole numbers"},
        {"--device cuda --memory 1,5GB", "memory: memory has a list of 2"},
        {"--device cuda --cpu-experts -1", "cpu_experts: cpu_experts must be"}}) {
    EXPECT_THAT(error_of("llama", flags), HasSubstr(error));
  }
  EXPECT_THAT(error_of("t5", "--device cuda,cuda"), HasSubstr("device: a model with an encoder runs on one device"));
}

}  // namespace
}  // namespace unspool::testing
