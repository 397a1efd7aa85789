// What a GGUF file's model takes and refuses. tiny_checkpoints_test.cpp has the results of each architecture.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "checkpoint/gguf/gguf_types.h"
#include "models/gguf/column_runs.h"
#include "models/gguf/tensors.h"
#include "models/model.h"
#include "support/expect_error.h"
#include "support/gguf_writer.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using testing::ElementsAre;

std::vector<std::filesystem::path> converted_files() {
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator("tests/data/gguf")) {
    if (entry.path().extension() == ".gguf") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

template <class Kind>
std::vector<Kind> operations_in(const Program& program) {
  std::vector<Kind> found;
  for (const Operation& operation : program.operations) {
    if (const auto* each = std::get_if<Kind>(&operation)) found.push_back(*each);
  }
  return found;
}

class GgufModel : public testing::Test {
 protected:
  /// Starts from a file of tests/data/gguf, without its arrays.
  void start_from(const std::string& name) {
    const GgufFile file("tests/data/gguf/" + name + ".gguf");
    writer_ = {};
    for (const std::string_view key : file.keys()) {
      if (file.is_array(key)) continue;
      const double number = file.is_number(key) ? file.number(key).value_or(0) : 0;
      if (!file.is_number(key)) {
        writer_.set(std::string(key), file.text(key).value_or(""));
      } else if (number == static_cast<int>(number)) {
        writer_.set(std::string(key), static_cast<int>(number));
      } else {
        writer_.set(std::string(key), static_cast<float>(number));
      }
    }
    for (const auto& [tensor_name, tensor] : file.tensors()) {
      const std::span<const std::byte> data = tensor.data.bytes;
      writer_.tensors[std::string(tensor_name)] = {{tensor.shape.begin(), tensor.shape.end()},
                                                   tensor.type->id,
                                                   {reinterpret_cast<const char*>(data.data()), data.size()}};
    }
  }

  Program load() const { return load_model(folder_.write("m.gguf", writer_.file())).program; }
  testing::AssertionResult refuses(const std::string& reason) const {
    return fails_with([&] { load(); }, {"m.gguf: ", reason});
  }
  template <class Value>
  testing::AssertionResult refuses(const std::string& base, const std::string& key, Value value) {
    start_from(base);
    writer_.set(key, value);
    return refuses(key + " is ");
  }

  /// A stored matrix of one column that counts its rows, as a family gets it.
  std::vector<float> stored_rows(const std::string& stored, const std::string& asked, int rows,
                                 const gguf::Conversion& conversion) {
    std::vector<float> values(rows);
    std::iota(values.begin(), values.end(), 0.0F);
    writer_.add_floats(stored, {values.size(), 1}, values);
    const GgufFile file(folder_.write("m.gguf", writer_.file()));
    return gguf::Tensors(file, conversion).get({asked, {rows, 1}}).to_floats();
  }

  ScratchFolder folder_;
  GgufWriter writer_;
};

TEST_F(GgufModel, KeysArePermutedByTheirOwnHeads) {
  EXPECT_THAT(stored_rows("blk.0.attn_k.weight", "layers.0.self_attn.k_proj.weight", 8, {.interleaved_head_size = 4}),
              ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
}

TEST_F(GgufModel, StoredValueHeadsTakeTheKeyHeadsInTurn) {
  // A delta net gives the first key head to its first two value heads.
  EXPECT_THAT(stored_rows("blk.0.ssm_beta.weight", "layers.0.linear_attn.in_proj_b.weight", 4,
                          {.key_heads = 2, .value_heads = 4}),
              ElementsAre(0, 2, 1, 3));
}

TEST_F(GgufModel, RopeFreqsDivideTheFrequencies) {
  start_from("llama");
  writer_.tensors.erase("rope_freqs.weight");
  const std::vector<float> plain = operations_in<op::Rotary>(load()).at(0).rotation.frequencies;
  writer_.add_floats("rope_freqs.weight", {4}, {1, 8, 1, 1e30F});
  EXPECT_THAT(operations_in<op::Rotary>(load()).at(0).rotation.frequencies,
              ElementsAre(plain.at(0), plain.at(1) / 8, plain.at(2), 0));
  writer_.add_floats("rope_freqs.weight", {3}, {1, 8, 1});
  EXPECT_TRUE(refuses("4 rotated pairs"));
}

TEST_F(GgufModel, GemmasNormsHaveTheirOneAlready) {
  start_from("gemma3");
  writer_.add_floats("blk.0.attn_norm.weight", {32}, std::vector(32, 1.25F));
  EXPECT_THAT(operations_in<op::Norm>(load()).at(0).gain.to_floats(), testing::Each(1.25F));
}

TEST_F(GgufModel, ReadsOllamasGemma3) {
  const auto frequencies = [&] {
    std::vector<std::vector<float>> all;
    for (const op::Rotary& rotary : operations_in<op::Rotary>(load())) all.push_back(rotary.rotation.frequencies);
    return all;
  };
  start_from("gemma3");
  const auto expected = frequencies();
  for (const char* key :
       {"gemma3.rope.freq_base", "gemma3.rope.freq_base_swa", "gemma3.attention.layer_norm_rms_epsilon"}) {
    writer_.keys.erase(key);
  }
  writer_.set("gemma3.rope.global.freq_base", 300.0F);
  writer_.set("gemma3.rope.local.freq_base", 40.0F);
  EXPECT_EQ(frequencies(), expected);
}

TEST_F(GgufModel, ReadsOllamasQwen35) {
  start_from("qwen35");
  writer_.set("qwen35.full_attention_interval", 2);
  const std::vector<float> biases = operations_in<op::DeltaNet>(load()).at(0).decay_biases.to_floats();
  writer_.set_array("qwen35.attention.head_count_kv", 0, 2, {0, 1});
  for (const char* key :
       {"image_token_id", "vision_start_token_id", "rope.mrope_interleaved", "ssm.v_head_reordered"}) {
    writer_.set(std::string("qwen35.") + key, 1);
  }
  writer_.tensors["blk.0.ssm_dt"] = writer_.tensors.at("blk.0.ssm_dt.bias");
  writer_.tensors.erase("blk.0.ssm_dt.bias");
  EXPECT_EQ(operations_in<op::DeltaNet>(load()).at(0).decay_biases.to_floats(), biases);
}

TEST_F(GgufModel, ScalesMultiplyTheirMatricesAndExperts) {
  start_from("qwen3moe");
  // 0x38 is 1 in E4M3.
  writer_.tensors["blk.0.attn_q.weight"] = {{32, 32}, 43, std::string(32 * 32, '\x38')};
  writer_.tensors["blk.0.ffn_up_exps.weight"] = {{3, 32, 32}, 43, std::string(3 * 32 * 32, '\x38')};
  writer_.add_floats("blk.0.attn_q.scale", {1}, {0.3F});
  writer_.add_floats("blk.0.attn_q.input_scale", {1}, {9});
  writer_.add_floats("blk.0.ffn_up_exps.scale", {3}, {2, 3, 5});
  const Program program = load();
  EXPECT_THAT(operations_in<op::Linear>(program).at(0).weight.to_floats(), testing::Each(0.3F));
  EXPECT_THAT(operations_in<op::Experts>(program).at(0).experts.at(2).up.weight.to_floats(), testing::Each(5));
  writer_.add_floats("blk.0.ffn_up_exps.scale", {2}, {2, 3});
  EXPECT_TRUE(refuses("blk.0.ffn_up_exps.scale must have one value, or one for each expert"));
}

TEST_F(GgufModel, Gemma4AppliesTheScalesOfItsExpertsOnce) {
  const auto product = [&] {
    const op::Experts experts = operations_in<op::Experts>(load()).at(0);
    const float scale = experts.routing.expert_scales ? experts.routing.expert_scales->to_floats().at(1) : 0;
    return scale * experts.experts.at(1).down.weight.to_floats().at(0);
  };
  start_from("gemma4");
  writer_.set_array("gemma4.attention.sliding_window_pattern", 7, 2, {1, 0});
  writer_.set_array("gemma4.attention.head_count_kv", 0, 2, {2, 1});
  writer_.add_floats("blk.0.ffn_down_exps.scale", {3}, {2, 3, 5});
  writer_.add_floats("blk.0.ffn_down_exps.weight", {3, 32, 32}, std::vector(3 * 32 * 32, 1.0F));
  EXPECT_EQ(product(), 3);
  writer_.tensors["blk.0.ffn_down_exps.weight"] = {{3, 32, 32}, 43, std::string(3 * 32 * 32, '\x38')};
  EXPECT_EQ(product(), 3);
}

TEST_F(GgufModel, AnAttentionMayHaveOnlySomeBiases) {
  start_from("llama");
  writer_.add_floats("blk.0.attn_v.bias", {16}, std::vector(16, 2.0F));
  std::vector<float> firsts;
  for (const op::Linear& linear : operations_in<op::Linear>(load())) {
    if (linear.bias) firsts.push_back(linear.bias->to_floats().at(0));
  }
  EXPECT_THAT(firsts, ElementsAre(0, 0, 2, 0, 0, 0, 0, 0));
}

TEST_F(GgufModel, RefusesKeysThatWouldChangeTheResult) {
  EXPECT_TRUE(refuses("llama", "general.architecture", "mamba"));
  EXPECT_TRUE(refuses("llama", "general.type", "adapter"));
  EXPECT_TRUE(refuses("llama", "prism.hadamard.version", 1));
  EXPECT_TRUE(refuses("llama", "llama.attention.causal", 0));
  EXPECT_TRUE(refuses("llama", "llama.attention.clamp_kqv", 8.0F));
  EXPECT_TRUE(refuses("llama", "llama.attention.value_length", 4));
  EXPECT_TRUE(refuses("llama", "llama.rope.dimension_count", 4));
  EXPECT_TRUE(refuses("llama", "llama.rope.scaling.type", "longrope"));
  EXPECT_TRUE(refuses("llama", "llama.rope.freq_base", std::nanf("")));
  EXPECT_TRUE(refuses("mistral3", "mistral3.attention.temperature_scale", 0.1F));
  EXPECT_TRUE(refuses("granite", "granite.rope.scaling.finetuned", 0));
  EXPECT_TRUE(refuses("deepseek2", "deepseek2.expert_gating_func", 1));
  EXPECT_TRUE(refuses("gptneox", "gptneox.attention.key_length", 8));

  start_from("llama");
  writer_.set("llama.attention.clamp_kqv", 0.0F);
  writer_.set("llama.vision.block_count", 27);
  writer_.set_array("llama.attention.head_count_kv", 0, 2, {2, 2});
  EXPECT_EQ(load().vocabulary(), 67);
  writer_.set_array("llama.attention.head_count_kv", 0, 2, {2, 1});
  EXPECT_TRUE(refuses("layers that differ"));
}

TEST_F(GgufModel, RefusesAbsurdSizes) {
  EXPECT_TRUE(refuses("llama", "llama.block_count", 1 << 30));
  EXPECT_TRUE(refuses("llama", "llama.attention.head_count", 0));
  EXPECT_TRUE(refuses("llama", "llama.attention.key_length", 1 << 22));
  EXPECT_TRUE(refuses("llama-mixtral", "llama.expert_count", 1 << 20));
  EXPECT_TRUE(refuses("llama-mixtral", "llama.expert_used_count", 4));
  EXPECT_TRUE(refuses("qwen35", "qwen35.nextn_predict_layers", 3));
}

TEST_F(GgufModel, RefusesTensorsThatDoNotFitTheKeys) {
  start_from("llama");
  writer_.add_floats("blk.1.attn_q_norm.weight", {1}, {1});
  EXPECT_TRUE(refuses("tensor blk.1.attn_q_norm.weight has no use"));
  start_from("llama");
  writer_.add_floats("blk.1.attn_q.scale", {1}, {2});
  EXPECT_TRUE(refuses("tensor blk.1.attn_q.scale has no use"));
  start_from("llama");
  writer_.set("llama.block_count", 1);
  EXPECT_TRUE(refuses("tensor blk.1.attn_k.weight has no use"));
  writer_.set("llama.block_count", 3);
  EXPECT_TRUE(refuses("tensor blk.2.attn_norm.weight is missing"));
  writer_.set("llama.feed_forward_length", 64);
  EXPECT_TRUE(refuses("blk.0.ffn_up.weight has shape [32, 32], but the file's keys call for [64, 32]"));
  start_from("llama-biases-fused");
  writer_.set("llama.attention.head_count_kv", 1);
  EXPECT_TRUE(refuses("tensor blk.0.attn_qkv.bias has 64 values, but the file's keys call for 48"));
}

TEST(GgufFormats, ConvertedMatricesStayQuantised) {
  for (const auto& path : converted_files()) {
    const Program program = load_model(path).program;
    std::vector<Weight> weights;
    for (const auto& linear : operations_in<op::Linear>(program)) weights.push_back(linear.weight);
    for (const auto& each : operations_in<op::HeadLinear>(program)) weights.push_back(each.weights.back());
    for (const auto& each : operations_in<op::Experts>(program)) weights.push_back(each.experts.back().up.weight);
    for (const Weight& weight : weights) {
      // Routers are stored as floats, and heads of 16 are half a group.
      const bool may_be_floats = weight.columns() % 32 != 0 || weight.name().find("gate_inp") != std::string::npos ||
                                 (path.stem() == "qwen35moe" && weight.name().ends_with("ssm_out.weight"));
      EXPECT_TRUE(weight.format() || may_be_floats) << path << ": " << weight.name();
    }
  }
}

TEST(GgufFormats, RunsOfColumnsMoveWithTheirScales) {
  const std::vector<std::int64_t> order{3, 0, 5, 1, 2, 4};
  for (int id = 0; id < quant::kFormatCount; ++id) {
    for (const int run : {8, 64, 128, 384, 512}) {
      const int block = run == 64 ? quant::WeightFormat::kWholeRow : 256;
      const Weight weight =
          Weight::random({"w", DType::kBF16, 2, 6 * run}, {.spread = 1}, {static_cast<quant::FormatId>(id), block});
      const Weight moved = gguf::gather_column_runs(weight, order);
      const std::vector<float> values = weight.to_floats();
      std::vector<float> expected(values.size());
      for (std::size_t i = 0; i < 12; ++i)
        std::copy_n(&values[(i / 6 * 6 + order[i % 6]) * run], run, &expected[i * run]);
      EXPECT_EQ(moved.to_floats(), expected) << id << ' ' << run;
      EXPECT_EQ(moved.format().has_value(), run >= 64) << id << ' ' << run;
    }
  }
}

/// Aims at the numbers that follow a name: a key's type and value, and a tensor's rank, sizes, type and offset.
class GgufMutator {
 public:
  explicit GgufMutator(const std::filesystem::path& path) : original_(MappedFile(path).text()) {
    const GgufFile file(path);
    const auto end_of = [&](std::string_view name) {
      return original_.find(GgufWriter::string(name)) + sizeof(std::uint64_t) + name.size();
    };
    for (const std::string_view key : file.keys()) values_.push_back(end_of(key));
    for (const auto& entry : file.tensors()) listings_.push_back(end_of(entry.first));
  }

  std::string next() {
    std::string file = original_;
    for (std::size_t changes = 1 + below(2); changes > 0; --changes) {
      const std::size_t value = values_[below(values_.size())];
      const std::size_t listing = listings_[below(listings_.size())];
      switch (below(8)) {
        case 0: ++file[below(2) == 0 ? value - 1 : listing - 1]; break;
        case 1: file[below(listing)] = static_cast<char>(random_()); break;
        case 2: change_word(&file[listing + 4 * below(8)]); break;
        case 3: change_word(&file[value + 4 * below(6)]); break;
        default: change_word(&file[value + 4]);
      }
    }
    if (below(50) == 0) file.resize(below(file.size()));
    return file;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  void change_word(char* at) {
    std::uint32_t old = 0;
    std::memcpy(&old, at, sizeof(old));
    const std::array<std::uint32_t, 12> words{0,       1,       old + 1, old - 1,  old * 2,    old / 2,
                                              1 << 10, 1 << 13, 1 << 24, 1U << 31, 0x7fffffff, ~0U};
    std::memcpy(at, &words[below(words.size())], sizeof(old));
  }

  std::string original_;
  std::vector<std::size_t> values_;
  std::vector<std::size_t> listings_;
  /// --gtest_repeat with --gtest_shuffle makes a long run.
  std::mt19937_64 random_{
      GTEST_FLAG_GET(shuffle) ? static_cast<unsigned>(testing::UnitTest::GetInstance()->random_seed()) : 1};
};

TEST_F(GgufModel, AMutatedFileLoadsOrIsRefusedByName) {
  int loaded = 0;
  int refused = 0;
  for (const auto& path : converted_files()) {
    GgufMutator mutator(path);
    for (int i = 0; i < 100; ++i) {
      const std::filesystem::path mutated = folder_.write("m.gguf", mutator.next());
      try {
        for (const op::Linear& linear : operations_in<op::Linear>(load_model(mutated).program)) {
          linear.weight.slice_rows(linear.weight.rows() - 1, 1).to_floats();
        }
        ++loaded;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), testing::StartsWith(mutated.string())) << path;
        ++refused;
      }
    }
  }
  EXPECT_GT(loaded, refused / 20);
  EXPECT_GT(refused, loaded);
}

}  // namespace
}  // namespace unspool::test
