// Embedding models and rerankers give what sentence-transformers gives, with the same bits in any batch. The device is
// UNSPOOL_TEST_DEVICE, on each of its tiers, or else the CPU and the reference.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <random>

#include "backend/cuda/cuda_backend.h"
#include "base/json.h"
#include "checkpoint/random_tensors.h"
#include "models/pooling/pooled_model.h"
#include "support/scratch_folder.h"
#include "unspool/engine.h"

namespace unspool {
namespace {

struct Setting {
  EngineOptions options;
  /// As a part of the largest value.
  double tolerance = 2e-5;
};

std::vector<Setting> settings() {
  const char* device = std::getenv("UNSPOOL_TEST_DEVICE");
  if (device == nullptr) return {{{.device = "cpu", .threads = 2}}, {{.device = "reference"}}};
  std::vector<Setting> all;
  for (const Tier tier : cuda::tiers(0)) {
    const bool is_plain = tier == Tier::kSimt;
    all.push_back({{.device = device, .tier = std::string(name_of(tier)), .dtype = is_plain ? "f32" : "f16"},
                   is_plain ? 1e-4 : 1e-2});
  }
  return all;
}

std::string label_of(const Setting& setting) { return setting.options.device + " " + setting.options.tier; }

void expect_near(std::span<const float> values, const std::vector<float>& expected, double tolerance) {
  ASSERT_EQ(values.size(), expected.size());
  double largest = 0;
  double error = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_TRUE(std::isfinite(values[i])) << "value " << i;
    largest = std::max<double>(largest, std::abs(expected[i]));
    error = std::max<double>(error, std::abs(values[i] - expected[i]));
  }
  EXPECT_LE(error, tolerance * largest);
}

/// Runs each `stride`th text again by itself.
void expect_the_same_alone(Engine& engine, const TextRequest& request, const Embeddings& together, std::size_t stride) {
  for (std::size_t i = 0; i < request.texts.size(); i += stride) {
    TextRequest one = request;
    one.texts = {request.texts[i]};
    EXPECT_TRUE(std::ranges::equal(engine.submit_texts(one).take().values, together.row(i))) << "text " << i;
  }
}

class Pooling : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (settings().empty()) GTEST_SKIP() << "needs a GPU";
  }
};

TEST_P(Pooling, MatchesSentenceTransformersWithTheSameBitsInAnyBatch) {
  const std::filesystem::path folder = std::filesystem::path("tests/data/pooling") / GetParam();
  const Json expected = read_json_file(folder / "expected.json");
  for (Setting setting : settings()) {
    SCOPED_TRACE(label_of(setting));
    setting.options.step_tokens = 100;
    Engine engine(folder.native(), setting.options);
    for (const Json& each : expected["cases"]) {
      TextRequest request{.options = {.prompt_name = each.value("prompt_name", ""), .truncate = true}};
      if (each.contains("query")) request.query = each["query"].get<std::string>();
      for (const Json& text : expected["texts"]) request.texts.emplace_back(text.get<std::string>());
      std::vector<float> rows;
      for (const Json& row : each["rows"]) rows.insert(rows.end(), row.begin(), row.end());
      const Embeddings result = engine.submit_texts(request).take();
      expect_near(result.values, rows, setting.tolerance);
      EXPECT_EQ(result.texts.back().tokens, engine.info().context);
      EXPECT_GT(result.texts.back().truncated_tokens, 0);
      expect_the_same_alone(engine, request, result, 2);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, Pooling,
                         testing::Values("bert", "bert_reranker", "mpnet", "qwen3", "roberta", "xlm_roberta_reranker"),
                         [](const auto& each) { return each.param; });

/// Notes the random tensors that a model asks for, as a safetensors file. A GPU would make up values of its own.
class RecordedTensors final : public TensorSource {
 public:
  bool contains(const std::string& /*name*/) const override { return false; }

  Weight get(const TensorRequest& request) const override {
    Weight weight = random_.get(request);
    const std::vector<float> values = weight.to_floats();
    const std::size_t start = data_.size();
    data_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    header_[request.name] = {{"dtype", "F32"}, {"shape", request.shape}, {"data_offsets", {start, data_.size()}}};
    return weight;
  }

  std::string file() const {
    const std::string header = header_.dump();
    const std::uint64_t size = header.size();
    return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data_;
  }

 private:
  RandomTensors random_{DType::kF32};
  mutable Json header_;
  mutable std::string data_;
};

/// Random weights, in shapes that reach the large tiles. Only a real GPU takes the large ones.
class PoolingShapes : public Pooling {};

TEST_P(PoolingShapes, AgreeWithTheCpuWithTheSameBitsInAnyBatch) {
  const test::ScratchFolder folder;
  Json config = Json::parse(GetParam());
  config.update({{"vocab_size", 200}, {"max_position_embeddings", 300}});
  const std::string model = folder.path();
  const RecordedTensors tensors;
  build_pooled_model(model, Config::read(folder.write("config.json", config.dump())), tensors, Task::kEmbed);
  folder.write("model.safetensors", tensors.file());
  std::mt19937 random(1);
  TextRequest request;
  for (int tokens = 0; tokens < config["tokens"];) {
    std::vector<TokenId> ids(1 + random() % std::min<int>(298, config["tokens"].get<int>() / 3));
    for (TokenId& id : ids) id = static_cast<TokenId>(random() % 200);
    tokens += static_cast<int>(ids.size());
    request.texts.emplace_back(ids);
  }
  const std::string quantize = config.value("quantize", "none");
  Engine plain(model, {.device = "cpu", .task = "embed"});
  const std::vector<float> expected = plain.submit_texts(request).take().values;
  for (Setting setting : settings()) {
    if (setting.options.device == "reference") continue;
    SCOPED_TRACE(label_of(setting));
    setting.options.task = "embed";
    setting.options.quantize = quantize;
    if (config.contains("dtype_16") && setting.options.dtype == "f16") setting.options.dtype = config["dtype_16"];
    Engine engine(model, setting.options);
    const Embeddings result = engine.submit_texts(request).take();
    expect_near(result.values, expected, quantize != "none" || config.contains("dtype_16") ? 6e-2 : setting.tolerance);
    expect_the_same_alone(engine, request, result, 1 + request.texts.size() / 4);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Small, PoolingShapes,
    testing::Values(
        R"({"model_type":"bert","hidden_size":72,"num_attention_heads":3,"intermediate_size":200,"num_hidden_layers":1,"tokens":170})",
        R"({"model_type":"bert","hidden_size":64,"num_attention_heads":2,"intermediate_size":64,"num_hidden_layers":1,"tokens":40,"quantize":"int8"})"));

INSTANTIATE_TEST_SUITE_P(
    Large, PoolingShapes,
    testing::Values(
        R"({"model_type":"bert","hidden_size":384,"intermediate_size":1536,"num_hidden_layers":2,"tokens":40000})",
        R"({"model_type":"bert","hidden_size":384,"intermediate_size":1536,"num_hidden_layers":2,"tokens":9000,"quantize":"int8"})",
        R"({"model_type":"mpnet","num_hidden_layers":1,"tokens":20000})",
        R"({"model_type":"roberta","hidden_size":1024,"num_attention_heads":16,"num_hidden_layers":1,"tokens":5000,"dtype_16":"bf16"})",
        R"({"model_type":"bert","hidden_size":1280,"num_attention_heads":10,"num_hidden_layers":1,"tokens":3000})",
        R"({"model_type":"qwen3","hidden_size":512,"num_attention_heads":8,"num_key_value_heads":4,"intermediate_size":1024,"num_hidden_layers":3,"tokens":6000})"));

}  // namespace
}  // namespace unspool
