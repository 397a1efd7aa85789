#include "tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
#include <random>

#include "base/json.h"
#include "base/utf8.h"
#include "tokenizer/files/decimal.h"
#include "unspool/error.h"

namespace unspool::text {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<TokenId>;

// make_expected.py writes these files.
Json stored(const std::string& name) { return read_json_file("tests/data/tokenizers/" + name + ".json"); }

const Json& styles() {
  static const Json json = stored("styles");
  return json;
}

const Json& inputs() {
  static const Json json = stored("inputs");
  return json;
}

Json file_of(const std::string& style, const std::string& patch = "{}") {
  Json file = stored(styles().at(style).at("base"));
  file.merge_patch(styles().at(style).at("patch"));
  file.merge_patch(Json::parse(patch));
  return file;
}

Tokenizer load(const Json& file) { return Tokenizer::from_json(file.dump(), "t.json"); }

// make_folders.py writes these.
fs::path stored_folder(const std::string& name) { return "tests/data/tokenizers/" + name; }

Tokenizer load_folder(const fs::path& folder) {
  std::optional<Tokenizer> tokenizer = Tokenizer::from_folder(folder);
  if (!tokenizer) throw InputError("no tokenizer");
  return *tokenizer;
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no refusal";
}

std::string replacements(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += kReplacementCharacter;
  return text;
}

std::uint64_t digest_of(const Ids& ids) {
  std::uint64_t digest = 0;
  for (const TokenId id : ids) digest = digest * 1'000'003 + id + 1;
  return digest;
}

TEST(Tokenizer, EveryStyleEncodesAndDecodesAsTheReference) {
  const std::vector<std::string> texts = inputs().at("texts");
  ASSERT_FALSE(styles().empty());
  for (const auto& [name, style] : styles().items()) {
    SCOPED_TRACE(name);
    const Tokenizer tokenizer = load(file_of(name));
    EXPECT_EQ(tokenizer.id_count(), style.at("id_count").get<std::size_t>());
    EXPECT_EQ(tokenizer.encode(texts.at(0), {.add_special_tokens = false}), style.at("bare_ids").get<Ids>());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      const Ids ids = style.at("ids").at(i);
      const Json& decoded = style.at("decoded").at(i);
      EXPECT_EQ(tokenizer.encode(texts[i]), ids) << texts[i];
      EXPECT_EQ(tokenizer.decode(ids), decoded.is_null() ? texts[i] : decoded.get<std::string>());
    }
  }
}

TEST(Tokenizer, LongRunsGiveTheReferenceIds) {
  const int repeats = inputs().at("long_repeats");
  int checked = 0;
  for (const auto& [name, style] : styles().items()) {
    for (const auto& [unit, expected] : style.at("long").items()) {
      std::string text;
      for (int i = 0; i < repeats; ++i) text += unit;
      EXPECT_EQ(digest_of(load(file_of(name)).encode(text)), expected.get<std::uint64_t>()) << name << " on " << unit;
      ++checked;
    }
  }
  EXPECT_GT(checked, 0);
}

TEST(Tokenizer, BothMergeSpellingsGiveTheSameIds) {
  Json file = file_of("gpt2");
  for (Json& merge : file["model"]["merges"]) {
    merge = merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>();
  }
  EXPECT_EQ(load(file).encode(inputs()["texts"][0].get<std::string>()), styles()["gpt2"]["ids"][0].get<Ids>());
}

TEST(Tokenizer, LegacyMetaspaceWithoutPrefixSpaceNeverPrepends) {
  const Tokenizer legacy =
      load(file_of("metaspace_never", R"({"pre_tokenizer": {"prepend_scheme": null, "add_prefix_space": false}})"));
  EXPECT_EQ(legacy.encode("hi <s>there"), load(file_of("metaspace_never")).encode("hi <s>there"));
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = load(file_of("qwen2"));
  const std::vector<std::string> texts = inputs().at("texts");
  const std::vector<Ids> expected = styles()["qwen2"]["ids"];
  const auto mismatches = [&] {
    int count = 0;
    for (std::size_t i = 0; i < 50 * texts.size(); ++i) {
      if (tokenizer.encode(texts[i % texts.size()]) != expected[i % texts.size()]) ++count;
    }
    return count;
  };
  std::future<int> other = std::async(std::launch::async, mismatches);
  EXPECT_EQ(mismatches(), 0);
  EXPECT_EQ(other.get(), 0);
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = Tokenizer::from_file("tests/data/tokenizers/sentencepiece.json");
  EXPECT_EQ(refusal([&] { tokenizer.encode("caf\xC3"); }),
            "the text is not valid UTF-8: byte 0xC3 at offset 3 begins a character that the text ends inside");
  for (const char* text : {"a\x80", "a\xC0\x80", "a\xE0\x9F\xBF", "a\xED\xA0\x80", "a\xF4\x90\x80\x80", "a\xE4z"}) {
    EXPECT_TRUE(refusal([&] { tokenizer.encode(text); }).ends_with("at offset 1 does not begin a valid character"));
  }
}

/// Each case is a patch for the style, and the start of the message that it earns.
void expect_refusals(const std::string& style, const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& entry : cases) {
    const std::string expected = "t.json: " + entry.second;
    EXPECT_EQ(refusal([&] { load(file_of(style, entry.first)); }).substr(0, expected.size()), expected);
  }
}

TEST(Tokenizer, RefusesWhatItCannotHonourByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": null})", R"(top level: "model" is missing)"},
      {R"({"model": {"type": "WordLevel"}})", R"(model.type: "WordLevel" is not supported)"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout: is not supported"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix: is not supported"},
      {R"({"model": {"unk_token": "??"}})", R"(model.unk_token: "??" is not in the vocabulary)"},
      {R"({"model": {"vocab": []}})", "model.vocab: must be an object"},
      {R"({"model": {"vocab": {"a": -1}}})", "model.vocab.a: must be a whole number from 0 to 4194303, not -1"},
      {R"({"model": {"vocab": {"a": 1}}})", R"(model.vocab.a: id 1 already belongs to "<s>")"},
      {R"({"model": {"merges": ["z z z"]}})", "model.merges[0]: must be two tokens and one space"},
      {R"({"model": {"merges": [["a"]]}})", "model.merges[0]: must be two tokens"},
      {R"({"model": {"merges": [["a", ""]]}})", "model.merges[0]: has an empty token"},
      {R"({"model": {"merges": ["= <s>"]}})", R"(model.merges[0]: "=<s>" is not in the vocabulary)"},
      {R"({"added_tokens": [{"content": 3}]})", "added_tokens[0].content: must be a string"},
      {R"({"normalizer": {"normalizers": [{"type": "Nmt"}]}})", R"(normalizer.normalizers[0].type: "Nmt" is not)"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer.type: "Whitespace" is not supported)"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}})", "pre_tokenizer.replacement: must be one"},
      {R"({"post_processor": {"type": "Other"}})", R"(post_processor.type: "Other" is not)"},
      {R"({"post_processor": {"single": []}})", "post_processor.single: must hold the text exactly once"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [9999]}}}})",
       "post_processor.special_tokens.<s>.ids[0]: must be a whole number from 0 to 519, not 9999"},
      {R"({"decoder": {"type": "CTC"}})", R"(decoder.type: "CTC" is not supported)"},
      {R"({"decoder": {"decoders": [{"type": "Fuse"}, {"type": "ByteFallback"}]}})",
       "decoder.decoders[1]: ByteFallback is supported only before"},
  };
  expect_refusals("llama2", cases);
}

TEST(Unigram, RefusesWhatIsMalformedByName) {
  expect_refusals(
      "t5",
      {
          {R"({"model": {"vocab": []}})", "model.vocab: must hold 1 to 4194303 tokens"},
          {R"({"model": {"vocab": {}}})", "model: has no type, and is neither BPE nor Unigram"},
          {R"({"model": {"vocab": [["a"]]}})", "model.vocab[0]: must be a token and its score"},
          {R"({"model": {"vocab": [["a", "1"]]}})", "model.vocab[0][1]: must be a number"},
          {R"({"model": {"vocab": [["a", 1]]}})", "model.unk_id: must be a whole number from 0 to 0, not 2"},
          {R"({"normalizer": {"precompiled_charsmap": "AA*A"}})", "normalizer.precompiled_charsmap: must be base64"},
          {R"({"normalizer": {"precompiled_charsmap": "AAQAAAAA"}})", "normalizer.precompiled_charsmap: is damaged"},
      });
}

TEST(Unigram, WithoutAnUnknownTokenRefusesOnlyTextThatNeedsOne) {
  const Tokenizer tokenizer = load(file_of("t5", R"({"model": {"unk_id": null}})"));
  EXPECT_EQ(tokenizer.encode("hi there"), load(file_of("t5")).encode("hi there"));
  EXPECT_EQ(refusal([&] { tokenizer.encode("hi 🧵"); }), "the tokenizer has no token for U+1F9F5, and no unk_id");
}

TEST(Unigram, ScoresAreRoundedAsTheReferenceRoundsThem) {
  EXPECT_EQ(scale_digits("-2.5"), -2.5);
  EXPECT_EQ(scale_digits("25E+2"), 2500);
  EXPECT_EQ(scale_digits("0.025e-0"), 0.025);
  EXPECT_EQ(scale_digits("100000000000000000000000.75"), 1e19 * 1e4);
  EXPECT_EQ(scale_digits("1e-400"), std::nullopt);
  EXPECT_EQ(scale_digits("-2.0122928619384766"), -2.012292861938477);  // From T5's file. The nearest double is another.
}

TEST(Unigram, ADamagedCharacterMapIsRefusedOrGivesText) {
  std::mt19937 random(3);
  Json file = file_of("t5", R"({"model": {"vocab": [["a", 0], ["b", 0], ["c", 0]]}})");
  Json& field = file["normalizer"]["precompiled_charsmap"];
  const std::string table = field;
  const std::string text = inputs().at("texts").dump();
  int refused = 0;
  constexpr int kRounds = 200;
  for (int round = 0; round < kRounds; ++round) {
    std::string damaged = table;
    damaged[random() % table.size()] = "Az09+/"[random() % 6];
    field = damaged;
    const std::string outcome = refusal([&] { load(file).encode(text); });
    if (outcome == "no refusal") continue;
    EXPECT_TRUE(outcome.starts_with("t.json: normalizer.precompiled_charsmap: ")) << outcome;
    ++refused;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

TEST(Tokenizer, NeitherCutsNorPads) {
  for (const char* patch : {R"({"truncation": {"max_length": 3}})", R"({"padding": {"strategy": {"Fixed": 8}}})",
                            R"({"padding": {"strategy": "BatchLongest", "pad_to_multiple_of": 8}})",
                            R"({"padding": true, "truncation": []})"}) {
    EXPECT_EQ(load(file_of("llama2", patch)).encode("<s><s><s>"), Ids(4, 1)) << patch;
  }
}

TEST(Tokenizer, RefusesBrokenJson) {
  const std::string file = file_of("gpt2").dump();
  for (const std::size_t size : {std::size_t{0}, file.size() / 2, file.size() - 1}) {
    EXPECT_TRUE(refusal([&] { Tokenizer::from_json(file.substr(0, size), "t"); }).starts_with("t: not valid JSON"));
  }
  EXPECT_EQ(refusal([] { Tokenizer::from_json(std::string(100'000, '['), "t"); }),
            "t: JSON is nested more than 64 deep");
}

Tokenizer with_pattern(const std::string& pattern) {
  Json file = file_of("qwen2");
  file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern;
  return load(file);
}

TEST(Tokenizer, RefusesPatternsThatTheEnginesReadDifferently) {
  const std::string field = "t.json: pre_tokenizer.pretokenizers[0].pattern.Regex: ";
  for (const char* construct : {R"(\h)", R"(\w)", R"(\p{Han})", R"(\xE9)", "(?i:ss)", "(?m)", "{1,3}+", "{,3}", "\\"}) {
    EXPECT_EQ(refusal([&] { with_pattern(std::string("a") + construct); }),
              field + '"' + construct + "\" is not supported in a pattern");
  }
  EXPECT_EQ(refusal([] { with_pattern("[a&&b]"); }), field + "\"&&\" is not supported in a pattern");
  EXPECT_TRUE(refusal([] { with_pattern("(a"); }).starts_with(field + "not a valid pattern"));
}

TEST(Tokenizer, GivesUpOnAPatternThatBacktracksWithoutBound) {
  EXPECT_EQ(refusal([] { with_pattern("(?:a|aa)+$").encode(std::string(80, 'a') + "b"); }),
            "the tokenizer's pattern failed on 81 bytes of text: match limit exceeded");
}

TEST(Folder, EveryKindEncodesAndDecodesAsTransformers) {
  const Json expected = stored("folders");
  ASSERT_FALSE(expected.at("folders").empty());
  for (const auto& [name, folder] : expected.at("folders").items()) {
    SCOPED_TRACE(name);
    const Tokenizer tokenizer = load_folder(stored_folder(name));
    EXPECT_EQ(tokenizer.id_count(), folder.at("id_count").get<std::size_t>());
    for (std::size_t i = 0; i < expected.at("texts").size(); ++i) {
      const std::string text = expected.at("texts").at(i);
      EXPECT_EQ(tokenizer.encode(text), folder.at("ids").at(i).get<Ids>()) << text;
    }
    for (const Json& sample : folder.at("targets")) {
      const std::string text = sample.at(0);
      EXPECT_EQ(tokenizer.encode(text, {.add_special_tokens = false, .target = true}), sample.at(1).get<Ids>()) << text;
    }
    for (const Json& sample : folder.at("decoded")) {
      EXPECT_EQ(tokenizer.decode(sample.at(0).get<Ids>()), sample.at(1).get<std::string>());
    }
    const std::string run(inputs().at("long_repeats").get<std::size_t>(), 'a');
    EXPECT_EQ(digest_of(tokenizer.encode(run)), folder.at("long").get<std::uint64_t>());
  }
}

TEST(StreamDecoder, ReplacesBrokenBytesAsTheReference) {
  const Tokenizer tokenizer = load(file_of("gpt2"));
  ASSERT_FALSE(inputs().at("broken_bytes").empty());
  for (const Json& sample : inputs().at("broken_bytes")) {
    EXPECT_EQ(tokenizer.decode(sample.at("ids").get<Ids>()), sample.at("decoded").get<std::string>());
  }
}

TEST(StreamDecoder, SendsFallbackBytesAsSoonAsTheyAreSettled) {
  const auto byte = [](TokenId value) { return value + 3; };
  const Tokenizer tokenizer = load(file_of("llama2"));
  StreamDecoder stream(tokenizer);
  EXPECT_EQ(stream.push(byte('\n')), "\n");
  EXPECT_EQ(stream.push(byte(0xC3)), "");
  EXPECT_EQ(stream.push(byte(0xA9)), "é");
  EXPECT_EQ(stream.push(byte(0xE4)), "");
  EXPECT_EQ(stream.push(byte(0xB8)), "");
  EXPECT_EQ(stream.flush(), replacements(2));
  EXPECT_EQ(stream.flush(), "");

  const TokenId letter = stored("sentencepiece")["model"]["vocab"]["a"];
  EXPECT_EQ(tokenizer.decode(Ids{byte(0xE4), byte('b'), byte('c'), letter, byte('d')}), replacements(3) + "ad");
}

TEST(StreamDecoder, KeepsTheSpaceThatFollowsAPrompt) {
  for (const char* style : {"llama2", "metaspace_always_split"}) {
    const Tokenizer tokenizer = load(file_of(style));
    const TokenId space = stored("sentencepiece")["model"]["vocab"]["▁"];
    EXPECT_EQ(StreamDecoder(tokenizer, tokenizer.encode("hi")).push(space), " ");
    EXPECT_EQ(StreamDecoder(tokenizer, tokenizer.encode("")).push(space), "");
  }
}

TEST(StreamDecoder, IdsWithoutTextGiveNothingEvenInsideACharacter) {
  const Tokenizer tokenizer = load(file_of("gpt2"));
  Ids ids = tokenizer.encode("🧵");
  ASSERT_GT(ids.size(), 1U);
  ids.insert(ids.begin() + 1, {-1, tokenizer.encode("<|end|>").at(0), static_cast<TokenId>(tokenizer.id_count())});
  EXPECT_EQ(tokenizer.decode(ids), "🧵");
}

TEST(StreamDecoder, AnyIdsGiveValidPiecesThatContinueAnyPrompt) {
  std::mt19937 random(1);
  std::vector<Tokenizer> tokenizers = {load_folder(stored_folder("marian")),
                                       load_folder(stored_folder("marian_separate"))};
  for (const char* style : {"gpt2", "codegen", "llama2", "metaspace_first_split", "t5"}) {
    tokenizers.push_back(load(file_of(style)));
  }
  for (const Tokenizer& tokenizer : tokenizers) {
    for (int round = 0; round < 500; ++round) {
      Ids ids(random() % 12);
      for (TokenId& id : ids) id = static_cast<TokenId>(random() % (tokenizer.id_count() + 4)) - 2;
      const std::size_t prompt_size = random() % (ids.size() + 1);
      StreamDecoder whole(tokenizer);
      StreamDecoder primed(tokenizer, std::span(ids).first(prompt_size));
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const std::string piece = whole.push(ids[i]);
        ASSERT_NO_THROW(static_cast<void>(Json(piece).dump()));  // The JSON library checks UTF-8.
        ASSERT_EQ(i < prompt_size ? piece : primed.push(ids[i]), piece);
      }
      const std::string rest = whole.flush();
      ASSERT_NO_THROW(static_cast<void>(Json(rest).dump()));
      ASSERT_EQ(primed.flush(), rest);
    }
  }
}

TEST(StreamDecoder, AnyTextComesBack) {
  std::mt19937 random(2);
  for (const char* style : {"gpt2", "llama3", "deepseek_coder", "llama2"}) {
    const Tokenizer tokenizer = load(file_of(style));
    for (int round = 0; round < 300; ++round) {
      std::string text;
      for (std::size_t size = random() % 20; size > 0; --size) {
        const char32_t code = random() % (1U << (6 + random() % 15));
        const bool surrogate = code >= 0xD800 && code < 0xE000;
        append_character(text, surrogate || code == U'▁' ? U' ' : code);
      }
      ASSERT_EQ(tokenizer.decode(tokenizer.encode(text)), text) << style;
    }
  }
}

}  // namespace
}  // namespace unspool::text
