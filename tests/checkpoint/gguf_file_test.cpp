#include "checkpoint/gguf/gguf_file.h"

#include <gmock/gmock.h>

#include "base/dtype.h"
#include "checkpoint/gguf/gguf_types.h"
#include "support/expect_error.h"
#include "support/gguf_writer.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using testing::ElementsAre;

class GgufContainer : public testing::Test {
 protected:
  GgufContainer() { writer_.add_floats("a", {2, 3}, {1, 2, 3, 4, 5, 6}); }

  GgufFile open(const std::string& content) const { return GgufFile(folder_.write("m.gguf", content)); }
  std::vector<float> values_of(const char* name) const {
    return gguf_weight(name, open(writer_.file()).tensors().at(name)).to_floats();
  }
  testing::AssertionResult refuses(const std::string& content, const std::string& reason) const {
    return fails_with([&] { open(content); }, {(folder_.path() / "m.gguf").string(), reason});
  }

  /// Part `index` of three, with one tensor.
  static GgufWriter part(int index) {
    GgufWriter writer;
    if (index == 0) writer.set("general.name", "whole");
    writer.set("split.no", 2, bytes_of(static_cast<std::uint16_t>(index)));
    writer.set("split.count", 2, bytes_of<std::uint16_t>(3));
    writer.set("split.tensors.count", 5, bytes_of(3));
    writer.add_floats("t" + std::to_string(index), {1}, {static_cast<float>(index)});
    return writer;
  }
  std::filesystem::path write_part(int index, const GgufWriter& writer) const {
    return folder_.write(fmt::format("m-{:05}-of-00003.gguf", index + 1), writer.file());
  }

  ScratchFolder folder_;
  GgufWriter writer_;
};

TEST_F(GgufContainer, ReadsKeysOfEachType) {
  writer_.version = 2;
  writer_.set("i8", 1, "\xfe");
  writer_.set("u16", 2, "\xfe\xff");
  writer_.set("i64", 11, bytes_of<std::int64_t>(-5));
  writer_.set("f64", 12, bytes_of(0.1));
  writer_.set("f32", 0.5F);
  writer_.set("yes", 7, "\1");
  writer_.set("text", "a b");
  writer_.set_array("texts", 8, 3, GgufWriter::string("x") + GgufWriter::string("") + GgufWriter::string("yz"));
  writer_.set_array("ids", 5, 2, bytes_of(-1) + bytes_of(7));
  const GgufFile file = open(writer_.file());
  EXPECT_EQ(file.integer("i8"), -2);
  EXPECT_EQ(file.integer("u16"), 65534);
  EXPECT_EQ(file.number("i64"), -5);
  EXPECT_EQ(file.number("f64"), 0.1);
  EXPECT_EQ(file.number("f32"), 0.5);
  EXPECT_EQ(file.flag("yes"), true);
  EXPECT_EQ(file.text("text"), "a b");
  EXPECT_EQ(file.text("absent"), std::nullopt);
  EXPECT_THAT(file.texts("texts"), ElementsAre("x", "", "yz"));
  EXPECT_THAT(file.integers("ids"), ElementsAre(-1, 7));
  EXPECT_THAT(file.numbers("ids"), ElementsAre(-1, 7));
  EXPECT_THAT(file.tensors().at("a").shape, ElementsAre(2, 3));
  EXPECT_TRUE(fails_with([&] { file.integer("f32"); }, {"m.gguf: f32 is 0.5, but it must be a whole number"}));
  EXPECT_TRUE(fails_with([&] { file.integers("texts"); }, {"texts is an array of 3 strings"}));
  EXPECT_TRUE(fails_with([&] { file.number("ids"); }, {"ids is an array of 2 numbers"}));
}

TEST_F(GgufContainer, DataStartsAtTheFilesOwnAlignment) {
  writer_.alignment = 16;
  writer_.set("general.alignment", 16);
  writer_.tensors.clear();
  writer_.add_floats("elevenbytes", {2}, {7, 8});
  ASSERT_EQ(writer_.header().size(), 100U);
  ASSERT_EQ(writer_.file().size(), 112U + 8);
  EXPECT_THAT(values_of("elevenbytes"), ElementsAre(7, 8));
  for (const int alignment : {0, 24}) {
    writer_.set("general.alignment", alignment);
    EXPECT_TRUE(refuses(writer_.file(), "general.alignment"));
  }
}

TEST_F(GgufContainer, AByteHoldsWeightsSixteenApart) {
  const std::string codes = '\x21' + std::string(15, '\0');
  writer_.tensors["q4_1"] = {{32}, 3, bytes_of(float_to_f16(1)) + bytes_of(float_to_f16(-2)) + codes};
  writer_.tensors["mxfp4"] = {{32}, 39, '\x7f' + codes};
  EXPECT_EQ(values_of("q4_1").at(0), -1);
  EXPECT_EQ(values_of("q4_1").at(16), 0);
  EXPECT_EQ(values_of("mxfp4").at(0), 0.5);
  EXPECT_EQ(values_of("mxfp4").at(1), 0);
  EXPECT_EQ(values_of("mxfp4").at(16), 1);
}

TEST_F(GgufContainer, OnlyIq1ToIq3TakeMoreBitsThanTheFile) {
  int quantised = 0;
  for (std::uint32_t id = 0; id < 64; ++id) {
    if (fails_with([&] { gguf_type_of(id, "it"); }, {})) continue;
    const GgufType& type = gguf_type_of(id, "it");
    writer_.tensors["a"] = {{4096}, id, std::string(type.row_bytes(4096), '\xff')};
    const Weight weight = gguf_weight("a", open(writer_.file()).tensors().at("a"));
    const std::optional<quant::WeightFormat> format = weight.format();
    if (!format) continue;
    ++quantised;
    EXPECT_EQ(weight.to_floats().size(), 4096U);
    if (type.name.starts_with("IQ") && !type.name.starts_with("IQ4")) {
      EXPECT_EQ(weight.widened_from(), type.bits_per_weight()) << type.name;
    } else {
      EXPECT_EQ(weight.widened_from(), 0) << type.name;
      EXPECT_NEAR(quant::bits_per_weight(*format, 4096), type.bits_per_weight(), 0.01) << type.name;
    }
  }
  EXPECT_EQ(quantised, 22);
}

TEST_F(GgufContainer, NamesWhatAnotherKindOfFileIs) {
  EXPECT_TRUE(refuses("", "empty"));
  EXPECT_TRUE(refuses("<html>", "not a GGUF file"));
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"));
  writer_.version = 3 << 24;
  EXPECT_TRUE(refuses(writer_.file(), "big-endian"));
  for (const std::uint32_t version : {0, 1, 4}) {
    writer_.version = version;
    EXPECT_TRUE(refuses(writer_.file(), fmt::format("version {}", version)));
  }
}

TEST_F(GgufContainer, RefusesAFileCutAnywhere) {
  writer_.set_array("texts", 8, 1, GgufWriter::string("x"));
  const std::string whole = writer_.file();
  for (std::size_t size = 4; size < whole.size(); ++size) EXPECT_TRUE(refuses(whole.substr(0, size), "truncated"));
}

TEST_F(GgufContainer, RefusesAbsurdTensors) {
  constexpr std::uint64_t kHuge = std::uint64_t{1} << 32;
  const auto with = [&](const GgufWriter::Tensor& tensor) {
    writer_.tensors["b"] = tensor;
    return writer_.file();
  };
  EXPECT_TRUE(refuses(with({{kHuge, kHuge}}), "a size of tensor b is 4294967296"));
  EXPECT_TRUE(refuses(with({{1 << 30, 1 << 30, 1 << 30, 1 << 30}}), "tensor b has over"));
  EXPECT_TRUE(refuses(with({{kHuge / 2 - 1, kHuge / 2 - 1}}), "tensor b runs past the end"));
  EXPECT_TRUE(refuses(with({std::vector<std::uint64_t>(9, 1)}), "tensor b has 9 dimensions"));
  EXPECT_TRUE(refuses(with({{0, 4}}), "tensor b is empty"));
  EXPECT_TRUE(refuses(with({{128}, 12}), "rows of 128 values, but Q4_K needs a multiple of 256"));
  EXPECT_TRUE(refuses(with({{256}, 34}), "tensor b has type TQ1_0"));
  EXPECT_TRUE(refuses(with({{256}, 137}), "tensor b has type number 137"));

  std::string file = with({{1}, 0, "1234"});
  const std::size_t offset = writer_.header().size() - 8;
  EXPECT_TRUE(refuses(file.replace(offset, 8, bytes_of<std::uint64_t>(0)), "tensors a and b overlap"));
  EXPECT_TRUE(refuses(file.replace(offset, 8, bytes_of<std::uint64_t>(28)), "multiple of 32"));
  EXPECT_TRUE(refuses(file.replace(offset, 8, bytes_of(~std::uint64_t{31})), "runs past the end"));
  file = writer_.file();
  EXPECT_TRUE(refuses(file.replace(file.find('b'), 1, "a"), "tensor a occurs twice"));
}

TEST_F(GgufContainer, RefusesAbsurdKeys) {
  const std::string huge = bytes_of(std::uint64_t{1} << 62);
  EXPECT_TRUE(refuses(writer_.file().replace(8, 8, huge), "the number of tensors"));
  EXPECT_TRUE(refuses(writer_.file().replace(16, 8, huge), "the number of keys"));
  writer_.set_array("k", 4, std::uint64_t{1} << 62, "");
  EXPECT_TRUE(refuses(writer_.file(), "the length of k"));
  writer_.set("k", 8, huge);
  EXPECT_TRUE(refuses(writer_.file(), "the value of k"));
  writer_.set_array("k", 9, 1, "");
  EXPECT_TRUE(refuses(writer_.file(), "array of arrays"));
  writer_.set("k", 13, "");
  EXPECT_TRUE(refuses(writer_.file(), "unknown type 13"));
  writer_.set("k", 1);
  writer_.set("l", 1);
  std::string file = writer_.file();
  EXPECT_TRUE(refuses(file.replace(file.find('l'), 1, "k"), "the key k occurs twice"));
}

TEST_F(GgufContainer, AnyPartOpensTheWhole) {
  for (const auto& path : {write_part(0, part(0)), write_part(1, part(1)), write_part(2, part(2))}) {
    const GgufFile file(path);
    EXPECT_THAT(file.origin(), testing::EndsWith("m-00001-of-00003.gguf"));
    EXPECT_EQ(file.text("general.name"), "whole");
    EXPECT_THAT(gguf_weight("t2", file.tensors().at("t2")).to_floats(), ElementsAre(2));
  }
}

TEST_F(GgufContainer, NamesAMissingOrMismatchedPart) {
  const auto fails = [first = write_part(0, part(0))](const std::vector<std::string>& message) {
    return fails_with([&] { const GgufFile file(first); }, message);
  };
  write_part(2, part(2));
  EXPECT_TRUE(fails({"m-00002-of-00003.gguf is missing"}));
  write_part(1, part(2));
  EXPECT_TRUE(fails({"m-00002-of-00003.gguf: split.no is 2, but it must be 1"}));
  GgufWriter other = part(1);
  other.set("split.tensors.count", 9);
  write_part(1, other);
  EXPECT_TRUE(fails({"m-00002-of-00003.gguf: split.tensors.count is 9"}));
  other = part(1);
  other.tensors = part(0).tensors;
  write_part(1, other);
  EXPECT_TRUE(fails({"m-00002-of-00003.gguf: tensor t0 is in an earlier part too"}));
  other.tensors.clear();
  write_part(1, other);
  EXPECT_TRUE(fails({"split.tensors.count is 3, but the parts hold 2"}));
  EXPECT_TRUE(refuses(part(1).file(), "must end in -00002-of-00003.gguf"));
}

}  // namespace
}  // namespace unspool::test
