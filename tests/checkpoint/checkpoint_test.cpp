#include <cstring>

#include "backend/sampling/noise.h"
#include "checkpoint/config.h"
#include "checkpoint/weight_files.h"
#include "support/expect_error.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using namespace std::string_literals;

TEST(Config, MissingAndNullKeysTakeTheFallback) {
  const Config config = Config::parse(R"({"a": 3, "b": null, "s": {"x": 0.5}, "torch_dtype": "bfloat16"})", "c.json");
  EXPECT_EQ(config.size("a", 9), 3);
  EXPECT_EQ(config.size("b", 9), 9);
  EXPECT_EQ(config.number("a"), 3);
  EXPECT_EQ(config.section("s").positive("x"), 0.5);
  EXPECT_TRUE(config.section("b").flag("x", true));
  EXPECT_EQ(config.declared_type(), DType::kBF16);
  EXPECT_EQ(Config::parse(R"({"dtype": "float16"})", "").declared_type(), DType::kF16);
}

TEST(Config, ErrorsNameFileKeyAndValue) {
  const auto with = [](const std::string& value) {
    return Config::parse(R"({"outer": {"dtype": )" + value + "}}", "c.json").section("outer");
  };
  for (const char* value : {"0", "-1", "2.5", "16777217", "18446744073709551615", "\"4\"", "[4]", "true"}) {
    EXPECT_TRUE(fails_with([&] { with(value).size("dtype"); }, {"c.json: outer.dtype is "s + value}));
  }
  for (const char* value : {"0", "-1", "1e+300", "\"x\""}) {
    EXPECT_TRUE(fails_with([&] { with(value).positive("dtype"); }, {"c.json: outer.dtype is "s + value}));
  }
  EXPECT_TRUE(fails_with([&] { with("1").flag("dtype", true); }, {"true or false"}));
  EXPECT_TRUE(fails_with([&] { with("1").section("dtype"); }, {"object"}));
  EXPECT_TRUE(fails_with([&] { with("[1]").texts("dtype"); }, {"list of strings"}));
  EXPECT_TRUE(fails_with([&] { with("\"int8\"").declared_type(); }, {"\"int8\"", "bfloat16"}));
  EXPECT_TRUE(fails_with([&] { with("null").text("dtype"); }, {"c.json: outer.dtype is missing"}));
  EXPECT_TRUE(fails_with([] { Config::parse("[]", "c.json"); }, {"c.json", "object"}));
}

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  std::string file(sizeof length, '\0');
  std::memcpy(file.data(), &length, sizeof length);
  return file + header + data;
}

std::string entry(const std::string& name, const char* type, const char* shape, const char* offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, type, shape, offsets);
}

const std::string kOneAndThree = "\x80\x3f\x40\x40";
const std::string kFirst = entry("a", "BF16", "[2]", "[0, 4]");
const std::string kValid = safetensors(R"({"__metadata__": {"format": "pt"}, )" + kFirst + ", " +
                                           entry("mask", "BOOL", "[1, 1, 3]", "[4, 7]") + ", " +
                                           entry("empty", "F32", "[0, 5]", "[4, 4]") + "}  ",
                                       kOneAndThree + "111");

class Files : public testing::Test {
 protected:
  std::vector<float> read(const std::string& name = "a", const std::vector<std::int64_t>& shape = {2}) const {
    return WeightFiles(folder_.path()).get({name, shape}).to_floats();
  }

  testing::AssertionResult refuses(const std::string& file, const std::string& content, const std::string& reason) {
    folder_.write(file, content);
    return fails_with([&] { read(); }, {(folder_.path() / file).string(), reason});
  }

  /// A file of tensor "a", another entry, and four bytes for each.
  testing::AssertionResult refuses_entry(const std::string& other, const std::string& reason) {
    return refuses("model.safetensors", safetensors("{" + kFirst + ", " + other + "}", kOneAndThree + "1234"), reason);
  }

  testing::AssertionResult refuses_index(const std::string& weight_map, const std::string& reason) {
    return refuses("model.safetensors.index.json", R"({"weight_map": )" + weight_map + "}", reason);
  }

  ScratchFolder folder_;
};

TEST_F(Files, ReadsATensorAndSaysWhyOthersCannotBeUsed) {
  folder_.write("model.safetensors", kValid);
  EXPECT_EQ(read(), (std::vector<float>{1, 3}));
  EXPECT_TRUE(fails_with([&] { read("b"); }, {"model.safetensors", "tensor b is missing"}));
  EXPECT_TRUE(fails_with([&] { read("a", {2, 1}); }, {"model.safetensors", "tensor a", "[2]", "[2, 1]"}));
  EXPECT_TRUE(fails_with([&] { read("mask", {3}); }, {"model.safetensors", "tensor mask", "BOOL"}));
}

TEST_F(Files, RefusesEveryTruncation) {
  for (std::size_t size = 0; size < kValid.size(); ++size) {
    EXPECT_TRUE(refuses("model.safetensors", kValid.substr(0, size), "truncated")) << size << " bytes";
  }
}

TEST_F(Files, RefusesWhatIsNotSafetensors) {
  EXPECT_TRUE(refuses("model.safetensors", kValid + "x", "too long"));
  EXPECT_TRUE(refuses("model.safetensors", std::string(64, '\xff'), "header of 18446744073709551615"));
  EXPECT_TRUE(refuses("model.safetensors", safetensors("{\"a\": \xff", ""), "not valid JSON"));
  EXPECT_TRUE(refuses("model.safetensors", safetensors(std::string(100000, '['), ""), "nested"));
  EXPECT_TRUE(refuses("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"));
}

TEST_F(Files, RefusesAnInconsistentHeader) {
  EXPECT_TRUE(refuses_entry(entry("b", "F32", "[1]", "[2, 6]"), "a and b overlap"));
  EXPECT_TRUE(refuses_entry(entry("b", "F16", "[1]", "[6, 8]"), "2 bytes before tensor b"));
  EXPECT_TRUE(refuses_entry(entry("a", "BF16", "[2]", "[4, 8]"), "4 bytes before tensor a"));
  EXPECT_TRUE(refuses_entry(entry("b", "F32", "[2]", "[4, 8]"), "b.shape is [2], but that takes 8 bytes"));
  EXPECT_TRUE(refuses_entry(entry("b", "F32", "[4611686018427387905]", "[4, 8]"), "that large"));
  EXPECT_TRUE(refuses_entry(entry("b", "U8", "[9223372036854775803]", "[4, 9223372036854775807]"), "truncated"));
  EXPECT_TRUE(refuses_entry(entry("b", "F32", "[-1]", "[4, 8]"), "b.shape is [-1]"));
  for (const char* offsets : {"[8, 4]", "[4]", "[4, 8, 8]", "[-4, 0]", "[4, 18446744073709551615]", "\"4\"", "null"}) {
    EXPECT_TRUE(refuses_entry(entry("b", "F32", "[1]", offsets), "b.data_offsets is"));
  }
  EXPECT_TRUE(refuses_entry(R"("b": 4)", "b is 4"));
}

TEST_F(Files, AnyChangedByteGivesValuesOrAnInputError) {
  int refused = 0;
  for (std::size_t at = 0; at < kValid.size(); ++at) {
    for (const char byte : {'9', static_cast<char>(random_bits(1, at))}) {
      std::string changed = kValid;
      changed[at] = byte;
      folder_.write("model.safetensors", changed);
      try {
        EXPECT_EQ(read().size(), 2);
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, kValid.size());
}

TEST_F(Files, FollowsTheIndexThroughLinks) {
  const ScratchFolder blobs;
  std::filesystem::create_symlink(blobs.write("blob", kValid), folder_.path() / "one");
  folder_.write("two", safetensors("{" + entry("b", "BF16", "[1, 1]", "[0, 2]") + "}", "\xa0\x40"));
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"a": "one", "b": "two"}})");
  EXPECT_EQ(read(), (std::vector<float>{1, 3}));
  EXPECT_EQ(read("b", {1, 1}), std::vector<float>{5});
}

TEST_F(Files, RefusesABadIndex) {
  const std::string shard = folder_.write("one", kValid);
  const std::string roundabout = "../" + folder_.path().filename().string() + "/one";
  for (const std::string& name : {shard, roundabout, ""s, R"(one\u0000)"s}) {
    EXPECT_TRUE(refuses_index(R"({"a": ")" + name + "\"}", "inside the model's folder"));
  }
  EXPECT_TRUE(refuses_index(R"({"a": "one", "b": "one"})", "weight_map.b is \"one\", but that file has no such"));
  EXPECT_TRUE(refuses_index(R"({"mask": "one"})", "tensor a is missing"));
  EXPECT_TRUE(refuses_index(R"({"a": 1})", "weight_map.a is 1"));
  EXPECT_TRUE(refuses_index("{}", "weight_map is missing or empty"));
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"a": "absent"}})");
  EXPECT_TRUE(fails_with([&] { read(); }, {"cannot open", "absent"}));
}

TEST_F(Files, SaysWhatAFolderLacks) {
  EXPECT_TRUE(fails_with([&] { read(); }, {folder_.path().string(), "model.safetensors", "pytorch_model.bin"}));
}

}  // namespace
}  // namespace unspool::test
