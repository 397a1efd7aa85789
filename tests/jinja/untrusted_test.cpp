#include <gtest/gtest.h>

#include "jinja/rendering.h"

namespace unspool::jinja {
namespace {

// The text, with each untrusted range between « and ».
std::string marked(std::string_view source) {
  const Variables untrusted = Variables::parse(R"({"u": " a<b ", "d": {"k": ["v", 1]}, "n": 7, "lines": "x\ny"})");
  Rendered rendered = Template(source).render({{"t", "T"}, {"u", "hidden"}}, untrusted);
  for (size_t i = rendered.untrusted.size(); i-- > 0;) {
    rendered.text.insert(rendered.untrusted[i].end, "»");
    rendered.text.insert(rendered.untrusted[i].begin, "«");
  }
  return rendered.text;
}

TEST(Untrusted, LiteralsAroundItStayTrusted) {
  EXPECT_EQ(marked("<s>{{ t }}{{ u }}{{ u }}</s>"), "<s>T« a<b  a<b »</s>");
  EXPECT_EQ(marked("{{ '<' + u + '|' ~ u ~ t }}"), "<« a<b »|« a<b »T");
  EXPECT_EQ(marked("{{ [u, t, n] | join('|') }}{{ u.join(['1', '2']) }}"), "« a<b »|T|«7»1« a<b »2");
  EXPECT_EQ(marked("{{ '<{}|{x}>'.format(u, x=t) }}{{ '<%s|%d>' % (u, n) }}"), "<« a<b »|T><« a<b »|«7»>");
  EXPECT_EQ(marked("{{ u.replace('<', '[]') }}{{ '1-2' | replace('-', u) }}"), "« a»[]«b »1« a<b »2");
}

TEST(Untrusted, PartsKeepTheirMarks) {
  EXPECT_EQ(marked("{{ ('xy' + u + 'z')[1:4] }}|{{ ('x' + u)[::-1] }}|{{ u[1] }}"), "y« a»|« b<a »x|«a»");
  EXPECT_EQ(marked("{{ (u + 'x ') | trim }}|{{ ('x' + u + 'y').split('<') | join('/') }}"), "«a<b »x|x« a»/«b »y");
  EXPECT_EQ(marked("{% for c in 'x' + lines %}{{ c }},{% endfor %}"), "x,«x»,«\n»,«y»,");
  EXPECT_EQ(marked("{{ u.partition('<') | join('|') }}"), "« a»|«<»|«b »");
}

TEST(Untrusted, RewritingKeepsTheMarks) {
  EXPECT_EQ(marked("{{ ('ß' + u) | upper }}{{ ('x' + u) | title }}"), "SS« A<B »X« A<B »");
  EXPECT_EQ(marked("{{ ('<' | safe) + u }}"), "<« a&lt;b »");
  EXPECT_EQ(marked("{{ lines | indent(1) }}"), "«x\n» «y»");
  EXPECT_EQ(marked("{{ n + 1 }} {{ (n ~ '') | int }} {{ u | length }}"), "«8» «7» 5");
  EXPECT_EQ(marked("{{ strftime_now(u) }}|{{ u.format() }}|{{ u * 2 }}"), "« a<b »|« a<b »|« a<b  a<b »");
}

TEST(Untrusted, CoversKeysAndPrintedValues) {
  EXPECT_EQ(marked("{{ d | tojson }}|{{ d }}"), R"(«{"k": ["v", 1]}»|«{'k': ['v', 1]}»)");
  EXPECT_EQ(marked("{{ {'t': lines} | tojson }}{{ [t, lines] }}"), R"({"t": «"x\ny"»}['T', «'x\ny'»])");
  EXPECT_EQ(marked("{% for k, v in d | dictsort %}{{ k }}={{ v[0] }}{% endfor %}"), "«k»=«v»");
  EXPECT_EQ(marked("{{ dict(**d) | first }}"), "«k»");
}

TEST(Untrusted, PassesThroughMacrosAndBlocks) {
  EXPECT_EQ(marked("{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(m(u)) | trim }}"), "<<« a<b »>>");
  EXPECT_EQ(marked("{% set s | upper %}x{{ u }}{% endset %}{{ s }}"), "X« A<B »");
  EXPECT_EQ(marked("{% filter trim %} x{{ u }}{% endfilter %}"), "x« a<b»");
}

TEST(Untrusted, StringsThatShareAStartAreApart) {
  EXPECT_EQ(marked("{% set a = t + u %}{% set b = a + u %}{% set c = a + '!' %}{{ a }}|{{ b + b }}|{{ c }}"),
            "T« a<b »|T« a<b  a<b »T« a<b  a<b »|T« a<b »!");
}

}  // namespace
}  // namespace unspool::jinja
