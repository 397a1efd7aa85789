// What a grammar allows, byte by byte. tests/cli/test_constraints.py shows that generated text is valid; this shows
// that valid text can be generated.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <regex>

#include "decoding/constraint/matcher.h"
#include "request/grammar/automata/pattern.h"
#include "request/grammar/gbnf.h"
#include "request/grammar/schema_writer.h"

namespace unspool::grammar {
namespace {

/// Id 0 is special, and every byte has a token.
const text::Tokenizer& tiny_tokenizer() {
  static const text::Tokenizer tokenizer = text::Tokenizer::from_file("tests/data/tiny/llama/tokenizer.json");
  return tokenizer;
}

class Language {
 public:
  Language(const GrammarWriter& writer, const Expression& root)
      : compiled_({writer.finish(root), "grammar"},
                  GrammarVocabulary(tiny_tokenizer(), static_cast<int>(tiny_tokenizer().id_count()))) {}

  /// Each token must be in the mask before it.
  bool allows(std::string_view text) const {
    Matcher matcher(compiled_, abandoned_);
    for (const TokenId token : tiny_tokenizer().encode(text, {.add_special_tokens = false})) {
      const bool is_allowed = (matcher.mask()[token / 32] >> token % 32 & 1U) != 0;
      EXPECT_EQ(matcher.accept(token), is_allowed) << text;
      if (!is_allowed) return false;
    }
    return matcher.is_complete();
  }

  void expect(const std::vector<std::string>& allowed, const std::vector<std::string>& refused) const {
    for (const std::string& text : allowed) EXPECT_TRUE(allows(text)) << text;
    for (const std::string& text : refused) EXPECT_FALSE(allows(text)) << text;
  }

 private:
  CompiledGrammar compiled_;
  std::atomic<bool> abandoned_ = false;
};

Language of_schema(std::string_view schema, const SchemaOptions& options = {}) {
  GrammarWriter writer("json_schema");
  const Expression root = write_schema(schema, options, writer);
  return {writer, root};
}

TEST(Grammar, AnObjectWithoutPropertiesMayHoldAnything) {
  of_schema(R"({"type":"object"})")
      .expect({"{}", R"({"a":[1,-2.5e3,{"b":null}],"é\n":"\u00e9\ud83d\ude00\/"})", "{\n  \"a\": [\n    true\n  ]\n}"},
              {"[]", R"({"a":01})", R"({"a":"\ud83d"})", "{\"a\":\"\t\"}", R"({"a":1,})", "{  }", "{\n\n}", " {}"});
}

TEST(Grammar, PropertiesComeInOrderAndOthersOnlyWhereInvited) {
  const std::string declared = R"("properties":{"b":{"type":"null"},"a":{"type":"null"},"c":{}},"required":["a"])";
  of_schema('{' + declared + '}')
      .expect({R"({"a":null})", R"({"b": null, "a": null})", R"({"a":null,"c":1})"},
              {"{}", R"({"b":null})", R"({"a":null,"b":null})", R"({"a":null,"d":1})"});
  of_schema('{' + declared + R"(,"additionalProperties":true})")
      .expect({R"({"a":null,"d":1,"aa":2,"":3})"}, {R"({"a":null,"b":1})", R"({"a":null,"\u0061":1})"});
}

TEST(Grammar, AStringWithLengthsMayHaveEscapes) {
  of_schema(R"({"type":"string","minLength":2,"maxLength":3})")
      .expect({R"("ab")", R"("ééé")", R"("\n\"")", R"("ab\\")", R"("\u0001bc")"},
              {R"("a")", R"("\n")", R"("abcd")", R"("a\nbc")", "\"a\t\""});
  of_schema(R"({"type":"string","maxLength":2000})")
      .expect({'"' + std::string(2000, 'a') + '"', R"("a\nb\"c\nd")"}, {'"' + std::string(2001, 'a') + '"'});
}

TEST(Grammar, BoundsAndMultiplesAllowExactlyTheirNumbers) {
  std::mt19937 random(1);
  const auto text_of = [](int hundredths) { return fmt::format("{}", hundredths / 100.0); };
  for (int round = 0; round < 12; ++round) {
    const int least = static_cast<int>(random() % 2400) - 1200;
    const int most = least + 100 + static_cast<int>(random() % 1200);
    const int step = std::array{1, 5, 30, 100}[round % 4];
    const bool is_exclusive = round % 3 == 0;
    const Language numbers = of_schema(
        fmt::format(R"({{"{}":{},"{}":{},"multipleOf":{}}})", is_exclusive ? "exclusiveMinimum" : "minimum",
                    text_of(least), is_exclusive ? "exclusiveMaximum" : "maximum", text_of(most), text_of(step)));
    for (const int near : {least, most, 0, 1000, -1000, (least + most) / 200 * 100}) {
      for (int value = near - 6; value <= near + 6; ++value) {
        const bool is_within = is_exclusive ? least < value && value < most : least <= value && value <= most;
        EXPECT_EQ(numbers.allows(text_of(value)), is_within && value % step == 0) << value << " in round " << round;
      }
    }
  }
}

std::string random_pattern(std::mt19937& random, int depth) {
  const std::array atoms{"a", "b", ".", "[ab]", "[^a]", "\\d", "c"};
  const std::array repeats{"", "", "*", "+", "?", "{2}", "{1,2}", "{2,}"};
  std::string pattern;
  for (auto count = 1 + random() % 3; count > 0; --count) {
    if (depth > 0 && random() % 3 == 0) {
      pattern += '(' + random_pattern(random, depth - 1);
      pattern += '|' + random_pattern(random, depth - 1) + ')';
    } else {
      pattern += atoms[random() % atoms.size()];
    }
    pattern += repeats[random() % repeats.size()];
  }
  return pattern;
}

TEST(Grammar, APatternMatchesWhatTheStandardLibrarysDoes) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    const std::string start = std::array{"", "^", "^(?!b)", "^(?=.*1$)"}[round % 4];
    const std::string pattern = start + random_pattern(random, 1) + (round % 3 == 0 ? "$" : "");
    Budget budget("regex");
    const Automaton whole = pattern_automaton(pattern, Match::kWhole, budget);
    const Automaton anywhere = pattern_automaton(pattern, Match::kAnywhere, budget);
    const std::regex truth(pattern);
    for (int sample = 0; sample < 30; ++sample) {
      std::string text(random() % 6, 'a');
      for (char& each : text) each = "abc1"[random() % 4];
      EXPECT_EQ(whole.matches(text), std::regex_match(text, truth)) << pattern << " on " << text;
      EXPECT_EQ(anywhere.matches(text), std::regex_search(text, truth)) << pattern << " in " << text;
    }
  }
}

TEST(Grammar, ALenientReadingKeepsWhatItCanEnforce) {
  of_schema(R"({"items":{"type":"integer","not":{"const":1},"required":true},"uniqueItems":true,"maxItems":2})",
            {.lenient = true})
      .expect({"[1,1]"}, {"[1,1,1]", "[true]"});
}

TEST(Grammar, AnotherNotationHasBareKeysAndItsOwnQuotes) {
  of_schema(R"({"properties":{"a":{"type":"string"},"b":{"enum":[["x",1]]}}})", {.quote = token(0)})
      .expect({"{a:<|endoftext|>\"\n<|endoftext|>,b:[<|endoftext|>x<|endoftext|>,1]}"}, {R"({"a":"x"})", "{a:x}"});
}

TEST(Grammar, AParameterIsBareTextOrJson) {
  GrammarWriter writer("tools");
  const std::vector<Parameter> all =
      write_parameters(R"({"properties":{"a":{"type":["string","null"]},"b":{"enum":[1]}},"required":["b"]})",
                       literal("\n</p>"), {.banned = {"</p>"}}, writer);
  ASSERT_EQ(all.size(), 2);
  EXPECT_TRUE(!all[0].is_required && all[1].is_required && !all[1].text);
  Language(writer, all[0].text.value_or("")).expect({"\"a\n</\n\n</p>"}, {"a</p>\n</p>", "a"});
  Language(writer, all[0].json.value_or("")).expect({"null"}, {"\"a\""});
}

TEST(Grammar, FreeTextEndsAtItsFirstMarker) {
  GrammarWriter writer("tools");
  const std::vector<GrammarWriter::Exit> exits{{"<<c>", literal("1")}, {"", token(0) + ' ' + literal("2")}, {"", ""}};
  const Expression root = writer.text_until(exits, std::vector<std::string>{"no"});
  Language(writer, root)
      .expect({"", "a<", "a<<<c>1", "é<<endoftext", "<<c<|endoftext|>2"}, {"<<c>", "<<c>a", "nno", "<|endoftext|>"});
}

TEST(Grammar, ACommentEndsAtAnyLineEnding) {
  GrammarWriter writer("grammar");
  const Expression root = write_gbnf("# One\rroot ::= a # Two\r\na ::= [a] # Three\n", writer);
  Language(writer, root).expect({"a"}, {"b"});
}

TEST(Grammar, WorkThatIsAbandonedStops) {
  GrammarWriter writer("grammar");
  const Expression root = write_gbnf(R"(root ::= root root root | root root | "a")", writer);
  const CompiledGrammar compiled({writer.finish(root), "grammar"}, GrammarVocabulary(tiny_tokenizer(), 301));
  std::atomic<bool> abandoned = false;
  Matcher matcher(compiled, abandoned);
  EXPECT_TRUE(matcher.accept(tiny_tokenizer().encode("a", {.add_special_tokens = false}).at(0)));
  abandoned = true;
  EXPECT_THROW(matcher.accept(tiny_tokenizer().encode("a", {.add_special_tokens = false}).at(0)), InputError);
}

}  // namespace
}  // namespace unspool::grammar
