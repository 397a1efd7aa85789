#include "models/model.h"

#include <cmath>
#include <map>
#include <set>

#include "backend/reference/reference_backend.h"
#include "checkpoint/random_tensors.h"
#include "program/plan.h"
#include "support/driver.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"
#include "support/tiny_program.h"

namespace unspool::test {
namespace {

Config config_of(const std::string& family, const std::string& members) {
  return Config::parse(fmt::format(R"({{"model_type": "{}", {}}})", family, members), "config.json");
}

Program program_of(const std::string& family, const std::string& members) {
  return build_program(config_of(family, members), RandomTensors(DType::kF16));
}

testing::AssertionResult refuses(const std::string& family, const std::string& members, const std::string& message) {
  return fails_with([&] { program_of(family, members); }, {"config.json: " + message});
}

std::int64_t parameters_of(const Program& program) {
  std::set<const void*> seen;
  std::int64_t count = 0;
  const auto add = [&](const std::optional<Weight>& weight) {
    if (weight && seen.insert(weight->identity()).second) count += weight->rows() * weight->columns();
  };
  for (const Operation& operation : program.operations) {
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.table; }) add(op.table);
          if constexpr (requires { op.weight; }) add(op.weight);
          if constexpr (requires { op.gain; }) add(op.gain);
          if constexpr (requires { op.bias; }) add(op.bias);
        },
        operation);
  }
  return count;
}

TEST(Model, MissingKeysTakeEachFamilysDefaults) {
  // transformers' num_parameters() for each family's default config.
  const std::map<std::string, std::int64_t> parameters = {
      {"gpt2", 124'439'808}, {"llama", 6'738'415'616}, {"qwen2", 12'049'846'272}, {"codegen", 6'050'882'784}};
  for (const auto& [family, count] : parameters) {
    const Program program = program_of(family, R"("use_cache": true)");
    EXPECT_EQ(parameters_of(program), count) << family;
    EXPECT_EQ(program.stored_type, DType::kF16);
    EXPECT_EQ(program.fits_f16, family == "gpt2" || family == "codegen");
  }
}

TEST(Model, RefusesByNameWhatIsNotImplemented) {
  EXPECT_TRUE(refuses("mamba", R"("a": 1)", R"(model_type is "mamba", but the supported families are codegen, gpt2)"));
  EXPECT_TRUE(refuses("llama", R"("quantization_config": {"bits": 4})", R"(quantization_config is {"bits":4})"));
  EXPECT_TRUE(refuses("llama", R"("hidden_act": "mish")", R"(hidden_act is "mish")"));
  EXPECT_TRUE(refuses("llama", R"("transformers_weights": "other.safetensors")", "transformers_weights is"));
  EXPECT_TRUE(refuses("llama", R"("is_causal": false)", "is_causal is false"));
  EXPECT_TRUE(refuses("llama", R"("rope_scaling": {"type": "dynamic"})", R"(rope_scaling.type is "dynamic")"));
  EXPECT_TRUE(refuses("qwen2", R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type is"));
  EXPECT_TRUE(refuses("llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"));
  EXPECT_TRUE(refuses("qwen2", R"("use_sliding_window": true)", "use_sliding_window is true"));
  EXPECT_TRUE(refuses("qwen2", R"("layer_types": ["sliding_attention"])", "layer_types is"));
  EXPECT_TRUE(refuses("gpt2", R"("add_cross_attention": true)", "add_cross_attention is true"));
  EXPECT_TRUE(refuses("gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads is"));
}

TEST(Model, RefusesImpossibleSizes) {
  EXPECT_TRUE(refuses("gpt2", R"("n_head": 7)", "n_head is 7"));
  EXPECT_TRUE(refuses("gpt2", R"("num_hidden_layers": 1025)", "num_hidden_layers is 1025"));
  EXPECT_TRUE(refuses("llama", R"("num_key_value_heads": 5)", "num_key_value_heads is 5"));
  EXPECT_TRUE(refuses("llama", R"("head_dim": 7)", "head_dim is 7"));
  EXPECT_TRUE(refuses("llama", R"("head_dim": 16777216)", "head_dim is 16777216"));
  EXPECT_TRUE(refuses("llama", R"("hidden_size": 8, "num_attention_heads": 16)", "num_attention_heads is 16"));
  EXPECT_TRUE(refuses("llama", R"("rope_theta": 0)", "rope_theta is 0"));
  EXPECT_TRUE(refuses("llama", R"("rope_scaling": {"rope_type": "linear"})", "rope_scaling.factor is missing"));
  EXPECT_TRUE(refuses("codegen", R"("rotary_dim": 258)", "rotary_dim is 258"));
}

TEST(Model, AcceptsAWindowThatCannotMatter) {
  EXPECT_NO_THROW(program_of("qwen2", R"("use_sliding_window": true, "max_window_layers": 32)"));
  EXPECT_NO_THROW(program_of("qwen2", R"("use_sliding_window": true, "sliding_window": 32768)"));
  EXPECT_NO_THROW(program_of("qwen2", R"("use_sliding_window": true, "sliding_window": null)"));
}

TEST(Model, YarnExtendsTheContext) {
  EXPECT_EQ(program_of("qwen2", R"("rope_scaling": {"type": "yarn", "factor": 4})").max_context, 4 * 32768);
}

/// Stores only the named tensors, all with the same values, and makes up the rest.
class StoredTables final : public TensorSource {
 public:
  explicit StoredTables(std::set<std::string> names) : names_(std::move(names)) {}
  bool contains(const std::string& name) const override { return names_.contains(name); }
  Weight get(const TensorRequest& request) const override {
    return Weight::random(request.layout(DType::kF32), {.seed = contains(request.name) ? 1U : 2U, .spread = 1});
  }

 private:
  std::set<std::string> names_;
};

TEST(Model, TiedTablesAreOneWeightWhicheverIsStored) {
  const Config config = config_of("gpt2", R"("n_layer": 1, "vocab_size": 5)");
  using Names = std::set<std::string>;
  for (const Names& names : {Names{"wte.weight"}, Names{"lm_head.weight"}, Names{"wte.weight", "lm_head.weight"}}) {
    const Program program = build_program(config, StoredTables(names));
    const Weight& table = std::get<op::Embed>(program.operations.front()).table;
    EXPECT_TRUE(names.contains(table.name()));
    EXPECT_EQ(table.identity(), std::get<op::Linear>(program.operations.back()).weight.identity());
  }
}

TEST(Model, NamesATensorThatDisagreesWithTheConfig) {
  const ScratchFolder folder;
  const auto load_with = [&](const std::string& members) {
    folder.write("config.json", R"({"model_type": "gpt2", "n_embd": 24, "n_head": 3, "n_positions": 128, )" + members);
    load_model(folder.path());
  };
  EXPECT_TRUE(fails_with([&] { load_model(folder.path()); }, {"cannot open", "config.json"}));
  std::filesystem::copy("tests/data/tiny/gpt2/model.safetensors", folder.path());
  EXPECT_TRUE(fails_with([&] { load_with(R"("vocab_size": 68})"); }, {"wte.weight", "[67, 24]", "[68, 24]"}));
  EXPECT_TRUE(fails_with([&] { load_with(R"("vocab_size": 67, "n_layer": 3})"); }, {"h.2.", "is missing"}));
  EXPECT_TRUE(fails_with([&] { load_with(R"("vocab_size": 67, "tie_word_embeddings": false})"); }, {"lm_head.weight"}));
}

TEST(Model, EveryBenchmarkShapeFuses) {
  int shapes = 0;
  for (const auto& file : std::filesystem::directory_iterator("benchmarks/shapes")) {
    const Model model = random_model(file.path());
    EXPECT_EQ(model.program.stored_type, model.config.declared_type());
    EXPECT_EQ(fuse(model.program).values.back().width, model.config.size("vocab_size"));
    ++shapes;
  }
  EXPECT_GT(shapes, 0);
}

TEST(Model, RandomWeightsGiveLogitsNeitherFlatNorSaturated) {
  for (const std::string family : kFamilies) {
    const Program program = random_model("tests/data/tiny/" + family + "/config.json").program;
    const Script script{{1, 2, 3}, 3, {{.offset = 2}}, {0}};
    const float logprob = run_alone(*reference::make_backend(program, {.context = 3}), script).at(0).logprob;
    EXPECT_GT(logprob, 1 - std::log(program.vocabulary())) << family;
    EXPECT_LT(logprob, -0.3) << family;
  }
}

}  // namespace
}  // namespace unspool::test
