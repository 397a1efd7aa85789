#include "models/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "backend/reference/reference_backend.h"
#include "checkpoint/random_tensors.h"
#include "models/layers/distance_buckets.h"
#include "models/pooling/pooled_model.h"
#include "program/plan.h"
#include "support/driver.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"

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
  // transformers' num_parameters() for each family's default config, less BART's two unused rows of positions in each
  // half, Marian's second copy of its sinusoids, and T5's distance biases.
  const std::map<std::string, std::int64_t> parameters = {{"bart", 406'291'456 - 2 * 2 * 1024},
                                                          {"codegen", 6'050'882'784},
                                                          {"gpt2", 124'439'808},
                                                          {"gpt_bigcode", 111'446'784},
                                                          {"gpt_neox", 20'554'567'680},
                                                          {"gptj", 6'050'882'784},
                                                          {"llama", 6'738'415'616},
                                                          {"marian", 414'307'328 - 1024 * 1024},
                                                          {"mistral", 7'241'732'096},
                                                          {"qwen2", 12'049'846'272},
                                                          {"qwen3", 12'049'461'248},
                                                          {"starcoder2", 3'030'371'328},
                                                          {"t5", 60'506'624 - 2 * 32 * 8}};
  const std::set<std::string> in_f16 = {"bart", "codegen", "gpt2", "gpt_neox", "gptj", "marian"};
  for (const auto& [family, count] : parameters) {
    const Program program = program_of(family, R"("use_cache": true)");
    EXPECT_EQ(parameters_of(program), count) << family;
    EXPECT_EQ(program.stored_type, DType::kF16);
    EXPECT_EQ(program.fits_f16, in_f16.contains(family)) << family;
    EXPECT_EQ(program.usual_context, family == "t5" ? 2048 : 0) << family;
  }
}

TEST(Model, RefusesByNameWhatIsNotImplemented) {
  EXPECT_TRUE(refuses("mamba", R"("a": 1)", R"(model_type is "mamba", but the supported families are bart, codegen)"));
  EXPECT_TRUE(refuses("llama", R"("quantization_config": {"bits": 4})", "quantization_config.quant_method is missing"));
  EXPECT_TRUE(refuses("llama", R"("hidden_act": "mish")", R"(hidden_act is "mish")"));
  EXPECT_TRUE(refuses("llama", R"("transformers_weights": "other.safetensors")", "transformers_weights is"));
  EXPECT_TRUE(refuses("llama", R"("is_causal": false)", "is_causal is false"));
  EXPECT_TRUE(refuses("llama", R"("rope_scaling": {"type": "dynamic"})", R"(rope_scaling.type is "dynamic")"));
  EXPECT_TRUE(refuses("qwen2", R"("rope_parameters": {"rope_type": "longrope"})", "rope_parameters.rope_type is"));
  EXPECT_TRUE(refuses("llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"));
  EXPECT_TRUE(refuses("qwen3", R"("num_hidden_layers": 1, "layer_types": ["chunked_attention"])", "layer_types is"));
  EXPECT_TRUE(refuses("gpt_bigcode", R"("add_cross_attention": true)", "add_cross_attention is true"));
  EXPECT_TRUE(refuses("t5", R"("feed_forward_proj": "gated-mish")", R"(feed_forward_proj is "gated-mish")"));
  EXPECT_TRUE(refuses("t5", R"("dense_act_fn": "mish")", R"(dense_act_fn is "mish")"));
  EXPECT_TRUE(refuses("t5", R"("is_encoder_decoder": false)", "is_encoder_decoder is false"));
  EXPECT_TRUE(refuses("bart", R"("is_decoder": true)", "is_decoder is true"));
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
  EXPECT_TRUE(refuses("gpt_neox", R"("rotary_pct": 1.5)", "rotary_pct is 1.5"));
  EXPECT_TRUE(refuses("gpt_neox", R"("rope_parameters": {"partial_rotary_factor": 0.1})", "rope_parameters.partial"));
  EXPECT_TRUE(refuses("mistral", R"("sliding_window": 0)", "sliding_window is 0"));
  EXPECT_TRUE(refuses("qwen2", R"("layer_types": ["full_attention"])", "layer_types is"));
  EXPECT_TRUE(refuses("qwen2", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "layer_types is"));
  EXPECT_TRUE(refuses("qwen3", R"("num_attention_heads": 16777216)", "head_dim is left at its default"));
  EXPECT_TRUE(refuses("t5", R"("d_kv": 16777216)", "d_kv is 16777216"));
  EXPECT_TRUE(refuses("t5", R"("relative_attention_num_buckets": 3)", "relative_attention_num_buckets is 3"));
  EXPECT_TRUE(refuses("t5", R"("relative_attention_max_distance": 16)", "relative_attention_max_distance is 16"));
  EXPECT_TRUE(refuses("bart", R"("decoder_attention_heads": 7)", "decoder_attention_heads is 7"));
  EXPECT_TRUE(refuses("marian", R"("max_position_embeddings": 16777216)", "max_position_embeddings is 16777216"));
}

std::vector<Locality> localities_of(const Program& program) {
  std::vector<Locality> localities;
  for (const Operation& operation : program.operations) {
    if (const auto* attention = std::get_if<op::Attention>(&operation)) localities.push_back(attention->locality);
  }
  return localities;
}

TEST(Model, GivesEachLayerItsWindow) {
  using Windows = std::vector<int>;
  const auto of = [](const std::string& family, const std::string& members) {
    Windows windows;
    for (const Locality& locality : localities_of(program_of(family, R"("num_hidden_layers": 2, )" + members))) {
      windows.push_back(locality.window);
    }
    return windows;
  };
  EXPECT_EQ(of("mistral", R"("a": 1)"), (Windows{4096, 4096}));
  EXPECT_EQ(of("mistral", R"("sliding_window": null)"), (Windows{0, 0}));
  EXPECT_EQ(of("mistral", R"("max_position_embeddings": 4096)"), (Windows{0, 0}));
  EXPECT_EQ(of("starcoder2", R"("max_position_embeddings": 16384)"), (Windows{0, 0}));
  EXPECT_EQ(of("starcoder2", R"("sliding_window": 4095)"), (Windows{4095, 4095}));
  EXPECT_EQ(of("qwen2", R"("sliding_window": 8, "max_window_layers": 0)"), (Windows{0, 0}));
  EXPECT_EQ(of("qwen2", R"("use_sliding_window": true)"), (Windows{0, 0}));
  EXPECT_EQ(of("qwen3", R"("use_sliding_window": true, "max_window_layers": 1)"), (Windows{0, 4096}));
}

TEST(Model, T5BucketsStartWhereTransformersStartsThem) {
  const auto starts = [](bool both_ways) {
    const std::vector<std::int64_t> buckets = DistanceBuckets{32, 128}.by_distance(both_ways);
    std::vector<int> distances;
    for (int distance = 1; distance <= 128; ++distance) {
      const std::int64_t bucket = buckets.at(128 - distance);
      if (bucket != buckets.at(128 - distance + 1)) distances.push_back(distance);
      EXPECT_EQ(bucket, std::ssize(distances));
      EXPECT_EQ(buckets.at(128 + distance), both_ways ? 16 + bucket : 0);
    }
    return distances;
  };
  EXPECT_EQ(starts(true), (std::vector{1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91}));
  EXPECT_EQ(starts(false), (std::vector{1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                                        19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113}));
}

TEST(Model, T5HasOneDistanceBiasForEachHalf) {
  std::set<const void*> tables;
  const Program program = program_of("t5", R"("a": 1)");
  for (const Locality& locality : localities_of(program)) {
    if (locality.distance_bias) tables.insert(locality.distance_bias->identity());
  }
  EXPECT_EQ(tables.size(), 2);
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

TEST(Model, AnEncoderAndADecoderShareATableStoredUnderAnyOfItsNames) {
  for (const std::string family : {"t5", "bart", "marian"}) {
    const std::string body = family == "t5" ? "" : "model.";
    const std::array<std::string, 4> aliases = {body + "shared.weight", body + "encoder.embed_tokens.weight",
                                                body + "decoder.embed_tokens.weight", "lm_head.weight"};
    const Config config = config_of(family, R"("d_model": 16, "vocab_size": 5, "max_position_embeddings": 8)");
    for (unsigned subset = 1; subset < 16; ++subset) {
      std::set<std::string> names;
      for (unsigned i = 0; i < aliases.size(); ++i) {
        if ((subset >> i & 1) != 0) names.insert(aliases.at(i));
      }
      const Program program = build_program(config, StoredTables(names));
      const Weight& output = std::get<op::Linear>(program.operations.back()).weight;
      EXPECT_TRUE(names.contains(output.name())) << family << subset;
      const auto embeds_with_it = [&](const Operation& operation) {
        const auto* embed = std::get_if<op::Embed>(&operation);
        return embed != nullptr && embed->table.identity() == output.identity();
      };
      EXPECT_EQ(std::ranges::count_if(program.operations, embeds_with_it), 2) << family << subset;
    }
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
    if (const Config config = Config::read(file.path()); is_encoder(config)) {
      const PooledModel encoder = build_pooled_model(file.path(), config, RandomTensors(DType::kF32), Task::kEmbed);
      EXPECT_EQ(fuse(encoder.program).values.back().width, config.size("hidden_size"));
      continue;
    }
    const Model model = random_model(file.path());
    EXPECT_EQ(model.program.stored_type, model.config.declared_type());
    EXPECT_EQ(fuse(model.program).values.back().width, model.config.size("vocab_size"));
    ++shapes;
  }
  EXPECT_GT(shapes, 0);
}

TEST(Model, RandomWeightsGiveLogitsNeitherFlatNorSaturated) {
  for (const std::string family : {"bart", "codegen", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "llama", "marian",
                                   "mistral", "qwen2", "qwen3", "starcoder2", "t5-flan"}) {
    const Program program = random_model("tests/data/tiny/" + family + "/config.json").program;
    Script script{{1, 2, 3}, 3, {{.offset = 2}}, {0}};
    if (program.has_encoder()) {
      script.source = {4, 5, 6};
      script.source_pages = {1};
    }
    const auto backend = reference::make_backend(program, {.context = 3});
    const float logprob = run_alone(*backend, script).at(0).logprob;
    EXPECT_GT(logprob, 1 - std::log(program.vocabulary())) << family;
    EXPECT_LT(logprob, -0.3) << family;
  }
}

}  // namespace
}  // namespace unspool::test
