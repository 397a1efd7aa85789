// Small matrices whose values follow from the formats' layouts. tests/transformers asks the formats' own libraries.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "checkpoint/weight_files.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using quant::FormatId;
using quant::WeightFormat;
using Shape = std::vector<std::int64_t>;
using Values = std::vector<float>;

struct Tensor {
  std::string type;
  Shape shape;
  std::string bytes;
};
using Tensors = std::map<std::string, Tensor>;

/// Repeats the numbers until the shape is full.
template <class T>
Tensor tensor_of(const std::string& type, const Shape& shape, const std::vector<T>& numbers) {
  const std::int64_t count = std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  Tensor tensor{type, shape, std::string(count * sizeof(T), '\0')};
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(&tensor.bytes[i * sizeof(T)], &numbers[i % numbers.size()], sizeof(T));
  return tensor;
}

Tensor bytes(const std::string& type, const Shape& shape, const std::vector<std::uint8_t>& numbers) {
  return tensor_of(type, shape, numbers);
}
Tensor words(const Shape& shape, const std::vector<std::uint32_t>& numbers) { return tensor_of("I32", shape, numbers); }
Tensor floats(const Shape& shape, const Values& numbers) { return tensor_of("F32", shape, numbers); }
Tensor halves(const Shape& shape, const Values& numbers, DType type = DType::kF16) {
  std::vector<std::uint16_t> bits(numbers.size());
  convert(numbers.data(), DType::kF32, bits.data(), type, bits.size());
  return tensor_of(type == DType::kF16 ? "F16" : "BF16", shape, bits);
}

Tensors with(Tensors tensors, const std::string& name, const Tensor& tensor) {
  tensors[name] = tensor;
  return tensors;
}

Tensors without(Tensors tensors, const std::string& name) {
  tensors.erase(name);
  return tensors;
}

/// Reads a matrix from a file that holds these tensors of module "m".
Weight read(const std::string& settings, const Tensors& tensors, const Shape& shape,
            const std::string& name = "weight") {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [own_name, tensor] : tensors) {
    entries.push_back(fmt::format(R"("m.{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})", own_name,
                                  tensor.type, fmt::join(tensor.shape, ","), data.size(),
                                  data.size() + tensor.bytes.size()));
    data += tensor.bytes;
  }
  std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  // No tensor is then aligned.
  header.resize(header.size() | 1, ' ');
  const ScratchFolder folder;
  folder.write("model.safetensors", tensor_of<std::uint64_t>("", {}, {header.size()}).bytes + header + data);
  const Config config =
      Config::parse(R"({"dtype": "float16", "quantization_config": {)" + settings + "}}", "config.json");
  return WeightFiles(folder.path(), read_quantisation_config(config)).get({"m." + name, shape});
}

std::string compressed(const std::string& weights) {
  return R"("quant_method": "compressed-tensors", "config_groups": {"g": {"targets": ["Linear"], "weights": {)" +
         weights + "}}}";
}

Values column_of(const Weight& weight, std::int64_t column) {
  const Values all = weight.to_floats();
  Values values;
  for (std::int64_t i = column; i < std::ssize(all); i += weight.columns()) values.push_back(all[i]);
  return values;
}

const std::string kAwq = R"("quant_method": "awq", "group_size": 64)";
const std::string kGptq = R"("quant_method": "gptq", "bits": 4, "group_size": 64)";
const std::string kFp8 = R"("quant_method": "fp8", "weight_block_size": [2, 64])";
const std::string kNvfp4 =
    compressed(R"("type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16)");

const Tensors kGptqTensors = {{"qweight", words({16, 8}, {0x76543210})},
                              {"qzeros", words({2, 1}, {0x77777777})},
                              {"scales", halves({2, 8}, {1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3})}};
// 1, -2 and 448.
const Tensors kFp8Tensors = {{"weight", bytes("F8_E4M3", {3, 66}, {0x38, 0xc0, 0x7e})},
                             {"weight_scale_inv", floats({2, 2}, {1, 2, 3, 4})}};
// The scales are 2 and 3.
const Tensors kNvfp4Tensors = {{"weight_packed", bytes("U8", {1, 16}, {0xf1})},
                               {"weight_scale", bytes("F8_E4M3", {1, 2}, {0x40, 0x44})},
                               {"weight_global_scale", floats({1}, {4})}};

TEST(QuantisedMatrix, AwqInterleavesTheRowsOfAWord) {
  const Weight weight = read(kAwq,
                             {{"qweight", words({64, 1}, {0x76543210})},
                              {"qzeros", words({1, 1}, {0x00010000})},
                              {"scales", halves({1, 8}, {2})}},
                             {8, 64});
  EXPECT_EQ(column_of(weight, 63), (Values{0, 6, 2, 10, 4, 12, 6, 14}));
  EXPECT_EQ(weight.format(), WeightFormat{FormatId::kW4Zero});
  EXPECT_EQ(weight.type(), DType::kF16);
}

TEST(QuantisedMatrix, OnlyGptqsFirstVersionAddsOneToItsZeroPoints) {
  const Weight first = read(kGptq, kGptqTensors, {8, 128});
  EXPECT_EQ(column_of(first, 1), Values(8, -7));
  EXPECT_EQ(column_of(first, 66), Values(8, -18));
  EXPECT_EQ(first.format(), (WeightFormat{FormatId::kW4, 64}));
  // These are not the middle code, although the config calls the matrix symmetric.
  const Weight second = read(kGptq + R"(, "checkpoint_format": "gptq_v2")", kGptqTensors, {8, 128});
  EXPECT_EQ(column_of(second, 1), Values(8, -6));
  EXPECT_EQ(second.format(), (WeightFormat{FormatId::kW4Zero, 64}));
  EXPECT_EQ(column_of(read(kGptq, with(kGptqTensors, "qzeros", words({2, 1}, {~0U})), {8, 128}), 1), Values(8, -15));
}

TEST(QuantisedMatrix, ScatteredGroupsKeepTheirFormatInTheOrderOfTheirCodes) {
  const Weight weight = read(kGptq, with(kGptqTensors, "g_idx", words({128}, {1, 0})), {8, 128});
  EXPECT_EQ(column_of(weight, 0), Values(8, -24));
  EXPECT_EQ(column_of(weight, 127), Values(8, -1));
  EXPECT_FALSE(weight.format());
  const Weight rows = weight.gather_rows(Shape{5, 2});
  ASSERT_EQ(rows.code_order().size(), 128);
  EXPECT_EQ(rows.code_order()[63], 127);
  const Weight sorted = rows.in_code_order();
  EXPECT_EQ(column_of(sorted, 63), Values(2, -1));
  EXPECT_EQ(column_of(sorted, 64), Values(2, -24));
  EXPECT_EQ(sorted.format(), (WeightFormat{FormatId::kW4, 64}));
  EXPECT_EQ(sorted.type(), DType::kF16);
  EXPECT_EQ(sorted.widened_from(), 0);

  const Weight other = read(kGptq, with(kGptqTensors, "g_idx", words({128}, {0, 1})), {8, 128});
  EXPECT_TRUE(Weight::concatenate(std::vector{weight, other}).code_order().empty());
  const Weight uneven = read(kGptq, with(kGptqTensors, "g_idx", words({128}, {1, 0, 0, 0})), {8, 128});
  EXPECT_EQ(column_of(uneven, 124), Values(8, -12));
  EXPECT_EQ(column_of(uneven, 126), Values(8, -2));
  EXPECT_TRUE(uneven.code_order().empty());
  EXPECT_EQ(uneven.widened_from(), 4 + 20 / 64.0);
}

TEST(QuantisedMatrix, RowsThatAreStoredByColumnsComeInAnyOrder) {
  // Several tiles each way, and a short one.
  constexpr int kRows = 536;
  constexpr int kColumns = 520;
  std::mt19937 random(1);
  std::vector<std::uint32_t> stored(kRows * kColumns / 8);
  std::ranges::generate(stored, std::ref(random));
  Shape order(kRows);
  std::iota(order.begin(), order.end(), 0);
  order.push_back(7);
  std::ranges::shuffle(order, random);
  for (const bool is_awq : {false, true}) {
    const Tensors tensors = {
        {"qweight", words(is_awq ? Shape{kColumns, kRows / 8} : Shape{kColumns / 8, kRows}, stored)},
        {"qzeros", words({9, kRows / 8}, {is_awq ? 0x88888888 : 0x77777777})},
        {"scales", halves({9, kRows}, {1})}};
    const Weight weight = read(is_awq ? kAwq : kGptq, tensors, {kRows, kColumns}).gather_rows(order);
    const quant::CodeRowLayout layout({FormatId::kW4, 64}, kColumns);
    std::vector<std::byte> codes(order.size() * layout.bytes);
    weight.read_codes(0, weight.rows(), codes.data());
    weight.drop_pages();
    for (std::int64_t i = 0; i < weight.rows(); ++i) {
      constexpr std::array kAwqNibbles = {0, 4, 1, 5, 2, 6, 3, 7};
      const std::int64_t row = order[i];
      std::vector<std::uint8_t> expected(kColumns);
      for (int x = 0; x < kColumns; ++x) {
        expected[x] = 15 & (is_awq ? stored[(x * kRows + row) / 8] >> 4 * kAwqNibbles[row % 8]
                                   : stored[x / 8 * kRows + row] >> 4 * (x % 8));
      }
      ASSERT_EQ(std::memcmp(layout.row(codes.data(), i).codes, expected.data(), kColumns), 0) << is_awq << " " << row;
    }
  }
}

TEST(QuantisedMatrix, Fp8HasShortBlocksAtItsEdges) {
  const Weight weight = read(kFp8, kFp8Tensors, {3, 66});
  EXPECT_EQ(column_of(weight, 63), (Values{1, 1, 3}));
  EXPECT_EQ(column_of(weight, 64), (Values{-4, -4, -8}));
  EXPECT_EQ(column_of(weight, 2), (Values{448, 448, 1344}));
  EXPECT_EQ(weight.format(), (WeightFormat{FormatId::kFp8, 64}));
  const auto first_column = [](const Tensor& scale) {
    return column_of(read(kFp8, with(without(kFp8Tensors, "weight_scale_inv"), "weight_scale", scale), {3, 66}), 0);
  };
  EXPECT_EQ(first_column(floats({}, {5})), Values(3, 5));
  EXPECT_EQ(first_column(halves({3}, {5, 6, 7})), (Values{5, 6, 7}));
  EXPECT_EQ(first_column(bytes("F8_E8M0", {2, 2}, {126, 0, 129, 0})), (Values{0.5, 0.5, 4}));
}

TEST(QuantisedMatrix, AStacksHalvesMayHaveScalesOfTheirOwn) {
  const auto read_stack = [](std::int64_t rows, const Tensor& scales) {
    const Tensors tensors = {{"gate_up_proj", bytes("F8_E4M3", {2, rows, 4}, {0x38})},
                             {"gate_up_proj_scale_inv", scales}};
    return column_of(
        read(R"("quant_method": "fp8", "weight_block_size": [4, 64])", tensors, {2, rows, 4}, "gate_up_proj"), 0);
  };
  EXPECT_EQ(read_stack(2, floats({2}, {1, 2})), (Values{1, 1, 2, 2}));
  EXPECT_EQ(read_stack(4, floats({2, 2, 1}, {1, 2, 3, 4})), (Values{1, 1, 2, 2, 3, 3, 4, 4}));
  EXPECT_TRUE(fails_with([&] { read_stack(6, floats({2, 2, 1}, {1})); }, {"m.gate_up_proj_scale_inv", "start anew"}));
}

TEST(QuantisedMatrix, Nvfp4sSecondScaleDividesExceptInModelOpt) {
  const Weight weight = read(kNvfp4, kNvfp4Tensors, {1, 32});
  EXPECT_EQ(column_of(weight, 0), Values{0.25});
  EXPECT_EQ(column_of(weight, 31), Values{-4.5});
  EXPECT_EQ(weight.format(), WeightFormat{FormatId::kNvfp4});
  const Tensors modelopt = {{"weight", kNvfp4Tensors.at("weight_packed")},
                            {"weight_scale", kNvfp4Tensors.at("weight_scale")},
                            {"weight_scale_2", floats({}, {4})}};
  EXPECT_EQ(column_of(read(R"("quant_algo": "NVFP4")", modelopt, {1, 32}), 31), Values{-72});
}

TEST(QuantisedMatrix, AnFp8NanMovesToTheScaleOfItsBlock) {
  for (const int column : {5, 65}) {
    Tensors tensors = kFp8Tensors;
    tensors["weight"].bytes[66 + column] = '\xff';
    const Weight weight = read(kFp8, tensors, {3, 66});
    const Values values = column_of(weight, column);
    EXPECT_TRUE(std::isfinite(values[0]) && std::isnan(values[1]) && std::isfinite(values[2]));
    const quant::CodeRowLayout layout({FormatId::kFp8, 64}, 66);
    std::vector<std::byte> row(layout.bytes);
    weight.read_codes(1, 1, row.data());
    EXPECT_EQ(layout.row(row.data(), 0).codes[column], 0);
  }
  const Weight weight =
      read(kNvfp4, with(kNvfp4Tensors, "weight_scale", bytes("F8_E4M3", {1, 2}, {0x40, 0x7f})), {1, 32});
  EXPECT_TRUE(std::isnan(column_of(weight, 0).front()));
}

TEST(QuantisedMatrix, IntegersTakeTheNarrowestFormatThatHoldsThem) {
  struct Case {
    int bits;
    int group;
    bool has_zero_points;
    DType scale_type;
    std::optional<WeightFormat> format;
  };
  using enum DType;
  using enum FormatId;
  const std::vector<Case> cases = {{4, 128, false, kF32, {{kW4, 128}}},
                                   {4, 192, false, kF16, {{kW4, 64}}},
                                   {4, 384, true, kBF16, {{kW4Zero}}},
                                   {4, 128, true, kF32, {}},
                                   {4, 32, false, kF16, {{kQ40}}},
                                   {4, 96, false, kBF16, {{kW4Group32}}},
                                   {4, 32, true, kF16, {{kW4Group32Zero}}},
                                   {4, 32, false, kF32, {}},
                                   {4, 16, false, kF16, {}},
                                   {8, 128, false, kBF16, {{kW8, 128}}},
                                   {8, 64, true, kF16, {{kW8Zero, 64}}},
                                   {8, 32, false, kF16, {{kQ80}}},
                                   {8, 32, false, kBF16, {{kW8Group32}}},
                                   {8, 32, true, kF16, {}}};
  constexpr int kColumns = 384;
  for (const auto& [bits, group, has_zero_points, scale_type, format] : cases) {
    SCOPED_TRACE(fmt::format("{} bits in groups of {}, {}, {}", bits, group, has_zero_points, name_of(scale_type)));
    const Shape grid = {1, kColumns / group};
    // The last is below f16's normal numbers.
    const Values scales = {0.5, -3, 0x1.8p-20F};
    Tensors tensors = {{"weight_packed", words({1, kColumns * bits / 32}, {bits == 4 ? 0xbbbbbbbb : 0x83838383})},
                       {"weight_scale", scale_type == kF32 ? floats(grid, scales) : halves(grid, scales, scale_type)}};
    if (has_zero_points) tensors["weight_zero_point"] = words(grid, {bits == 4 ? 0x6U : 0x7eU});
    const Weight weight = read(
        compressed(fmt::format(R"("num_bits": {}, "group_size": {}, "symmetric": {})", bits, group, !has_zero_points)),
        tensors, {1, kColumns});
    EXPECT_EQ(weight.format(), format);
    Values expected(kColumns);
    for (int i = 0; i < kColumns; ++i) expected[i] = (has_zero_points ? 5 : 3) * scales[i / group % 3];
    EXPECT_EQ(weight.to_floats(), expected);
  }
}

TEST(QuantisedMatrix, TheStoredTensorsChooseAmongTheDeclaredSchemes) {
  const std::string mixed =
      R"("quant_method": "gptq", "bits": 8, "dynamic": {"+:other": {"bits": 4, "group_size": 64}})";
  EXPECT_EQ(read(mixed, kGptqTensors, {8, 128}).format(), (WeightFormat{FormatId::kW4, 64}));
  const Weight plain = read(mixed, {{"weight", halves({1, 2}, {1, 2})}}, {1, 2});
  EXPECT_EQ(plain.to_floats(), (Values{1, 2}));
  EXPECT_EQ(plain.type(), DType::kF16);
}

TEST(QuantisedMatrix, FaultsNameTheirTensor) {
  struct Case {
    std::string settings;
    Tensors tensors;
    Shape shape;
    std::string message;
  };
  const std::string asymmetric = compressed(R"("num_bits": 4, "strategy": "channel", "symmetric": false)");
  const Tensors packed = {{"weight_packed", words({1, 1}, {0})}, {"weight_scale", floats({1, 1}, {1})}};
  const Shape gptq = {8, 128};
  const Shape fp8 = {3, 66};
  const std::vector<Case> cases = {
      {"", kGptqTensors, gptq, "m.qweight is quantised, but the config has no quantization_config"},
      {"", kFp8Tensors, fp8, "m.weight is quantised, but the config has no quantization_config"},
      {kFp8, kGptqTensors, gptq, "m.qweight is quantised in type I32, but"},
      {kAwq, kGptqTensors, gptq, "m.qweight has shape [16, 8], but the config calls for [128, 1]"},
      {kGptq, without(kGptqTensors, "qzeros"), gptq, "m.qzeros is missing"},
      {kGptq, without(kGptqTensors, "scales"), gptq, "m.scales is missing"},
      {kGptq + R"(, "desc_act": true)", kGptqTensors, gptq, "m.g_idx is missing"},
      {kGptq, with(kGptqTensors, "scales", halves({8, 2}, {1})), gptq,
       "m.scales has shape [8, 2], but the config calls for [2, 8]"},
      {kGptq, with(kGptqTensors, "scales", words({2, 8}, {1})), gptq, "m.scales has type I32"},
      {kGptq, with(kGptqTensors, "qzeros", words({1, 1}, {1})), gptq, "m.qzeros has shape [1, 1]"},
      {kGptq, with(kGptqTensors, "qzeros", bytes("I8", {2, 8}, {1})), gptq, "m.qzeros has type I8"},
      {kGptq, with(kGptqTensors, "g_idx", words({128}, {0, 2})), gptq, "m.g_idx names group 2, but a row has 2"},
      {kGptq, with(kGptqTensors, "g_idx", words({128}, {~0U})), gptq, "m.g_idx names group -1"},
      {kGptq, with(kGptqTensors, "g_idx", words({64}, {0})), gptq, "m.g_idx has shape [64]"},
      {kGptq, with(kGptqTensors, "g_idx", bytes("I8", {128}, {0})), gptq, "m.g_idx has type I8"},
      {kFp8, without(kFp8Tensors, "weight_scale_inv"), fp8, "m.weight_scale_inv is missing"},
      {kFp8, with(kFp8Tensors, "weight_scale_inv", floats({1, 2}, {1})), fp8, "m.weight_scale_inv has shape [1, 2]"},
      {kFp8, with(kFp8Tensors, "weight", bytes("F8_E5M2", fp8, {0})), fp8, "m.weight is quantised in type F8_E5M2"},
      {kFp8, with(kFp8Tensors, "weight", halves(fp8, {0})), fp8, "m.weight is quantised in type F16"},
      {kNvfp4, without(kNvfp4Tensors, "weight_global_scale"), {1, 32}, "m.weight_global_scale is missing"},
      {kNvfp4, with(kNvfp4Tensors, "weight_scale", bytes("U8", {1, 2}, {0})), {1, 32}, "m.weight_scale has type U8"},
      {kNvfp4, with(kNvfp4Tensors, "pre_quant_scale", floats({32}, {1})), {1, 32}, "m.pre_quant_scale scales"},
      {asymmetric, packed, {1, 8}, "m.weight_zero_point is missing"},
      {asymmetric,
       with(packed, "weight_zero_point", bytes("I8", {1, 1}, {8})),
       {1, 8},
       "m.weight_zero_point has a zero"},
      {"", {{"weight_blocks", bytes("U8", {1, 1, 16}, {0})}}, {1, 40}, "m.weight_blocks cannot hold rows of 40"}};
  for (const Case& each : cases) {
    EXPECT_TRUE(fails_with([&] { read(each.settings, each.tensors, each.shape); },
                           {"model.safetensors: tensor " + each.message}));
  }
}

}  // namespace
}  // namespace unspool::test
