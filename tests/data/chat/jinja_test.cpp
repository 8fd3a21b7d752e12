#include <gtest/gtest.h>

#include "data/chat/conversation.hpp"
#include "data/chat/renderer.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/temp_folder.hpp"

namespace snug::test {
namespace {

std::string render(const std::string& source, const Conversation& conversation = {}, const jinja::Limits& limits = {}) {
  return Renderer(source, "the template", {{"bos_token", "<s>"}}, limits).whole(conversation).text;
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST(Jinja, RendersAndFailsAsTransformersDoes) {
  const Record fixture = Record::parse(content_of("tests/fixtures/chat/jinja.json"));  // make_jinja.py makes it
  const Conversation conversation{.messages = fixture["messages"], .variables = fixture["variables"]};
  ASSERT_GT(fixture["cases"].size(), 80);
  for (const Record& one : fixture["cases"]) {
    const auto source = one[0].get<std::string>();
    SCOPED_TRACE(source);
    if (one[1].is_null()) {
      EXPECT_BAD_INPUT(render(source, conversation), "line 1");
    } else {
      EXPECT_NO_THROW(EXPECT_EQ(render(source, conversation), one[1].get<std::string>()));
    }
  }
}

TEST(Jinja, ARowsVariablesOverrideTheSpecialTokens) {
  EXPECT_EQ(render("{{ bos_token }}{{ eos_token is defined }}"), "<s>False");
  EXPECT_EQ(render("{{ bos_token }}", {.variables = {{"bos_token", "B"}}}), "B");
}

TEST(Jinja, TheDayIsAlwaysTheSame) {
  EXPECT_EQ(render("{{ strftime_now('%d %b %Y, %A %-m/%y %H:%M') }}"), "26 Jul 2024, Friday 7/24 00:00");
}

TEST(Jinja, RefusesByNameAndLine) {
  EXPECT_BAD_INPUT(render("\n{% include 'other.jinja' %}"), "line 2", "'include'", "reads no files");
  EXPECT_BAD_INPUT(render("{# \n #}\n{% call f() %}{% endcall %}"), "line 3", "no tag 'call'");
  EXPECT_BAD_INPUT(render("{{ 'a\n' ~\n 1 | random }}"), "line 3", "no filter 'random'");
  EXPECT_BAD_INPUT(render("\r\n{{ 1 is prime }}"), "line 2", "no test 'prime'");
  EXPECT_BAD_INPUT(render("{% macro f() %}\n\n{% endmacro %}\n{{ f().zfill(2) }}"), "line 4", "'zfill'");
  EXPECT_BAD_INPUT(render("\n{{ raise_exception('Roles must alternate') }}"), "line 2", "Roles must alternate");
  EXPECT_BAD_INPUT(render("{{ 2 ** 64 }}"), "64 bits");
  EXPECT_BAD_INPUT(render("\xff"), "UTF-8");
}

TEST(Jinja, EachLimitEndsATemplate) {
  const jinja::Limits low{.steps = 100'000, .memory_bytes = 4 * kMiB, .output_bytes = kKiB};
  const auto doubling = [](const std::string& first, const std::string& next) {
    return "{% set s = namespace(x=" + first + ") %}{% for n in range(60) %}{% set s.x = " + next + " %}{% endfor %}";
  };
  EXPECT_BAD_INPUT(render("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", {}, low),
                   "100000 steps");
  EXPECT_BAD_INPUT(render(doubling("[]", "[s.x, s.x]") + "{{ s.x == s.x }}", {}, low), "steps");
  EXPECT_BAD_INPUT(render(doubling("'a'", "s.x + s.x"), {}, low), "memory");
  EXPECT_BAD_INPUT(render("{{ 'a' * 1025 }}", {}, low), "writes more", "1024 bytes");
  EXPECT_BAD_INPUT(render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "400 levels");
  EXPECT_BAD_INPUT(render(doubling("[]", "[[[[[[[[s.x]]]]]]]]") + "{{ s.x | tojson }}"), "400 levels");
  EXPECT_BAD_INPUT(render("{{ 1" + repeated("+1", 50'000) + " }}"), "400 levels");
  for (const char* opening : {"(", "[", "-", "not ", "1 if 1 else "}) {
    EXPECT_BAD_INPUT(render("{{ " + repeated(opening, 10'000) + " }}"), "100 levels");
  }
  EXPECT_BAD_INPUT(render(repeated("{% if 1 %}", 10'000)), "100 levels");
  EXPECT_BAD_INPUT(render(std::string(jinja::kMostSourceBytes + 1, ' ')), "longer", "262144");
}

}  // namespace
}  // namespace snug::test
