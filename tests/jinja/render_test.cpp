#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <fstream>
#include <thread>

#include "jinja/rendering.h"

namespace unspool::jinja {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// tests/transformers/test_jinja.py holds the same file to Jinja2.
TEST(Render, GivesWhatJinjaGives) {
  const Variables cases = Variables::parse(std::ifstream("tests/jinja/cases.json"));
  ASSERT_GT(cases.at("cases").size(), 50U);
  for (const Variables& pair : cases.at("cases")) {
    const auto source = pair[0].get<std::string>();
    if (pair[1].is_null()) {
      EXPECT_THROW(Template(source).render({}, cases.at("variables")), InputError) << source;
    } else {
      EXPECT_EQ(outcome(source, cases.at("variables")), pair[1].get<std::string>()) << source;
    }
  }
}

TEST(Render, AnErrorSaysWhereAndWhy) {
  EXPECT_EQ(outcome("a\n{{ raise_exception('Roles must alternate') }}"), "chat template, line 2: Roles must alternate");
  EXPECT_EQ(outcome("\n\n{{ message.role }}"), "chat template, line 3: 'message' is undefined");
  EXPECT_EQ(outcome("{% if a %}\nb"), "chat template, line 2: expected 'endif', but the template ends");
  EXPECT_EQ(outcome("{{ 1 | shout }}"), "chat template, line 1: there is no filter 'shout'");
  EXPECT_THAT(outcome("\xFF"), HasSubstr("UTF-8"));
  EXPECT_THAT(outcome("{{ a }}", {{"a", "\xC3"}}), HasSubstr("UTF-8"));
}

TEST(Render, NamesWhatItLacks) {
  const std::array<std::array<const char*, 2>, 9> cases = {{
      {"{{ 'a' | wordwrap }}", "wordwrap"},
      {"{{ ['a'] | map('center') | list }}", "center"},
      {"{{ 'a'.zfill(3) }}", "zfill"},
      {"{{ '{:>4}'.format(1) }}", "{:>4}"},
      {"{% include 'a' %}", "include"},
      {"{% for a in [] recursive %}{% endfor %}", "recursive"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ {}.items }}", "printing a function"},
      {"{{ lipsum() }}", "lipsum"},
  }};
  for (const auto& [source, name] : cases) {
    EXPECT_THAT(outcome(source), AllOf(HasSubstr(name), HasSubstr("is not supported")));
  }
}

TEST(Render, FormatsTheDate) {
  // The 15th of July 2024 in every time zone but those of the date line.
  const Limits limits{.now = 1721037600};
  EXPECT_EQ(outcome("{{ strftime_now('%d %b %Y, %B %-m%z%%') }}", {}, limits), "15 Jul 2024, July 7%");
}

TEST(Render, ThreadsShareATemplate) {
  const Template shared(
      "{% set n = namespace(s='<') %}{% for i in range(200) %}{% set n.s = n.s + a %}{% endfor %}{{ n.s }}");
  std::array<std::string, 4> texts;
  {
    std::array<std::jthread, 4> threads;
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] { texts[i] = shared.render({}, {{"a", std::to_string(i)}}).text; });
    }
  }
  for (size_t i = 0; i < texts.size(); ++i) EXPECT_EQ(texts[i], '<' + std::string(200, static_cast<char>('0' + i)));
}

}  // namespace
}  // namespace unspool::jinja
