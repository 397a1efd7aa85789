#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include "jinja/rendering.h"
#include "jinja/values/budget.h"

namespace unspool::jinja {
namespace {

using testing::HasSubstr;

std::string repeated(std::string_view piece, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += piece;
  return all;
}

// Starts with `n.v = first`, and sets `n.v = next` again and again.
std::string iterated(const std::string& first, const std::string& next, int times, const std::string& then = "") {
  return "{% set n = namespace(v=" + first + ") %}{% for i in range(" + std::to_string(times) +
         ") %}{% set n.v = " + next + " %}{% endfor %}" + then;
}

std::string outcome_on_small_stack(std::string source) {
#ifdef __SANITIZE_ADDRESS__
  constexpr size_t kStack = 4 << 20;
#else
  constexpr size_t kStack = 1 << 20;
#endif
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStack);
  pthread_t thread{};
  const auto render = [](void* text) -> void* {
    auto& replaced = *static_cast<std::string*>(text);
    replaced = outcome(replaced);
    return nullptr;
  };
  if (pthread_create(&thread, &attributes, render, &source) == 0) pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return source;
}

TEST(Limits, EndLongWork) {
  const std::string sources[] = {
      "{% for a in range(99999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
      "{% macro m(d) %}{% if d %}{{ m(d - 1) }}{{ m(d - 1) }}{% endif %}{% endmacro %}{{ m(40) }}",
      iterated("[]", "[n.v, n.v]", 60, "{{ n.v == n.v }}"),
      iterated("()", "(n.v, n.v)", 60, "{{ {}[n.v] }}"),
      "{% set s = 'a' * 9999 %}{% for i in range(999) %}{{ '' if 'b' in s }}{% endfor %}",
      "{% set s = 'a' * 30000 %}{{ s.rfind(s[:15000] ~ 'b') }}",
  };
  for (const std::string& source : sources) {
    EXPECT_THAT(outcome(source, {}, {.steps = 100'000}), HasSubstr("too many steps")) << source;
  }
  EXPECT_THAT(outcome("{{ range(100001) | length }}"), HasSubstr("more than 100000 items"));
}

TEST(Limits, EndLargeValues) {
  const std::string sources[] = {
      iterated("'ab'", "n.v + n.v", 60),
      iterated("[1]", "n.v + n.v", 60),
      iterated("'ab'", "n.v.replace('', n.v)", 60),
      iterated("[]", "[n.v, n.v]", 60, "{{ n.v | tojson(indent=99) }}"),
      iterated("1", "namespace(v=n.v)", 99999),
      "{{ ('a' * 99) * 9999999999 }}",
      "{% set s = 'a' * 9999 %}{% for i in range(999) %}{{ s }}{% endfor %}",
  };
  for (const std::string& source : sources) {
    EXPECT_THAT(outcome(source, {}, {.bytes = 1 << 20}), HasSubstr("too much memory")) << source;
  }
  EXPECT_THAT(outcome(std::string((1 << 20) + 1, 'a')), HasSubstr("more than 1048576 bytes"));
}

TEST(Limits, EndDeepNestingOnASmallStack) {
  const std::string sources[] = {
      "{{ " + repeated("(", 999),
      "{{ " + repeated("f(a=[{1: ", 999),
      "{{ " + repeated("1 + 1 ~ 1 * 1 ** a is in [", 999),
      "{{ " + repeated("not ", 999),
      "{{ " + repeated("-", 999),
      "{{ " + repeated("1 if 0 else ", 999),
      "{{ 1" + repeated(" + 1", 999) + " }}",
      "{{ a" + repeated(".b", 999) + " }}",
      "{% set " + repeated("(", 999),
      repeated("{% for a in b %}", 999),
      "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
      "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
      "{% macro m() %}{% for a in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
      "{% macro m() %}{% call m() %}{% endcall %}{{ caller }}{% endmacro %}{{ m() }}",
      iterated("[]", "[n.v]", 999),
      iterated("[1]", "n.v | select", 999),
      iterated("1", "[n.v].count", 999),
      iterated("[1]", "[namespace(g=n.v)] | map(attribute='g') | map('list')", 999, "{{ n.v | list }}"),
  };
  for (const std::string& source : sources) {
    EXPECT_THAT(outcome_on_small_stack(source), testing::ContainsRegex("nests? more than")) << source.substr(0, 80);
  }
  EXPECT_EQ(outcome_on_small_stack(iterated("1", "namespace(v=n.v)", 20000, "done")), "done");
  EXPECT_EQ(outcome_on_small_stack("{% macro m(d) %}{{ m(d - 1) if d else 'done' }}{% endmacro %}{{ m(90) }}"), "done");
}

TEST(Limits, GrowWithTheInputAndAppendingIsLinear) {
  const std::string source =
      "{% set n = namespace(text='', list=[]) %}{% for m in messages %}{% set here = "
      "namespace(rest=messages[loop.index:]) %}"
      "{% set n.text = n.text + '<' + m + '>' %}{% set n.list = n.list + [m] %}{% endfor %}"
      "{{ n.text | length }} {{ n.list | length }}";
  const Variables variables = {{"messages", std::vector<std::string>(5000, std::string(98, 'a'))}};
  EXPECT_EQ(outcome(source, variables, {.steps = 0, .steps_per_input_byte = 1, .bytes = 0, .bytes_per_input_byte = 8}),
            "500000 5000");
}

TEST(Limits, NoValueOutlivesItsRendering) {
  const std::string sources[] = {
      "{% set n = namespace() %}{% set n.me = [n] %}",
      iterated("[[1]]", "n.v + [n.v]", 20),
      "{% set n = namespace() %}{% for a in [n, n] %}{% set n.l = loop %}{{ loop.changed(loop) }}{% endfor %}",
      "{% set n = namespace() %}{% set n.g = [n] | select %}{% macro m() %}{{ n }}{% endmacro %}{% set n.m = m %}{{ 1 "
      "/ 0 }}",
  };
  for (const std::string& source : sources) {
    outcome(source);
    EXPECT_EQ(thread_budget.bytes_held, 0U) << source;
  }
}

TEST(Limits, WhatOutlivesItsBlockIsRefused) {
  const std::string start =
      "{% set n = namespace() %}{% for a in [1, 2] if a %}{% macro m() %}{{ a }}{% endmacro %}"
      "{% set n.m, n.l = m, loop %}{% break %}{% endfor %}";
  EXPECT_THAT(outcome(start + "{% for b in [1] %}{{ n.m() }}{% endfor %}"), HasSubstr("has ended"));
  EXPECT_THAT(outcome(start + "{{ n.l.last }}"), HasSubstr("has ended"));
}

}  // namespace
}  // namespace unspool::jinja
