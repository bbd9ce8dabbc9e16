// A template from a stranger: it ends soon, and reaches nothing but what it is given.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <ctime>

#include "base/json.h"
#include "base/progress.h"
#include "data/chat/chat_template.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using testing::input_error;
using ::testing::StartsWith;

RenderedChat render(const std::string& text, size_t count = 1, const char* content = "Hi") {
  const Json message = {{"role", "assistant"}, {"content", content}};
  return ChatTemplate({text, {"chat.jinja", 1}}, Json::object())
      .render(Json::array_t(count, message), Json(), false, {"data.jsonl", 7});
}

std::string limit_error(const std::string& text) {
  return input_error([&] { return render(text); });
}

std::string many_times(std::string_view part, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += part;
  return text;
}

auto is_refusal(const std::string& what) {
  return AllOf(StartsWith("chat.jinja:1: "), HasSubstr(what),
               EndsWith("Fix the template, or choose another chat template."));
}

TEST(TemplateLimits, EachIsNamedWithItsValue) {
  EXPECT_EQ(render(std::string(1 << 20, 'a')).text.size(), 1 << 20);
  EXPECT_THAT(limit_error(std::string((1 << 20) + 1, 'a')),
              is_refusal("template in bytes passes the limit of 1048576"));
  EXPECT_EQ(render("{{ " + std::string(256, 'a') + " }}").text, "");
  EXPECT_THAT(limit_error("{{ " + std::string(257, 'a') + " }}"),
              is_refusal("a name in bytes passes the limit of 256"));
  EXPECT_THAT(limit_error(many_times("{% if true %}", 100)),
              is_refusal("nesting of the template passes the limit of 100"));
  EXPECT_THAT(limit_error("{{ 1" + many_times(" | abs", 400) + " }}"), is_refusal("template passes the limit of 400"));
  EXPECT_THAT(limit_error("{% for i in range(33) %}{{ 'abcdefgh' * 131072 }}{% endfor %}"),
              is_refusal("a text in bytes passes the limit of 33554432"));
}

TEST(TemplateLimits, EveryKindOfRecursionEnds) {
  for (const std::string& text : {
           std::string("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"),
           std::string("{% set n = namespace(l=none) %}"
                       "{% for i in range(9999) if not n.l or n.l.length %}{% set n.l = loop %}{% endfor %}"),
           "{{ 'a' | map(" + many_times("'map', ", 3000) + "'upper') }}",
       }) {
    EXPECT_THAT(limit_error(text), is_refusal("the depth of calls passes the limit of 1000"));
  }
}

TEST(TemplateLimits, AnEndlessFileIsRefused) {
  const testing::ScratchFolder folder;
  fs::create_symlink("/dev/zero", folder.path() / "chat_template.jinja");
  EXPECT_THAT(input_error([&] { return read_chat_template(folder.path()); }),
              EndsWith("chat_template.jinja: is too large to be a chat template: the limit is 1 MiB. Choose another "
                       "chat template."));
}

// Each body is few nodes but much work, and would run for hours if only the nodes were counted.
TEST(TemplateLimits, WorkInsideOneOperationCountsAsSteps) {
  const std::string start =
      "{% set s = '0000000000000000' * 2000000 %}{% set named = {s: 1} %}{% macro m(a) %}{% endmacro %}"
      "{% set field = '{' ~ s ~ '}' %}{% set percent = '%' ~ s ~ 'd' %}"
      "{% for i in range(99999) %}{% for j in 'abcdefghijklmnopqrstuvwxyz' %}";
  const auto computed = [](const std::string& expression) { return "{% set r = " + expression + " %}"; };
  for (const std::string& body : {
           computed("s | replace(s, '')"),
           computed("'a'.partition(s)"),
           computed("('a' | safe).replace('b', s)"),
           computed("s + '' | safe"),
           computed("('' | safe).join([s] * 9999)"),
           computed("[] | sort(attribute=s)"),
           computed("namespace(**named)"),
           computed("field.format(1)"),
           computed("percent % 1"),
           computed("('{z}' * 99999).format(" + many_times("a=1, ", 50'000) + "z='')"),
           computed("range(99999) | map('default', " + many_times("boolean=1, ", 50'000) + ")"),
           "{% if 0 %}" + many_times("{% elif 0 %}", 50'000) + "{% endif %}",
           "{% with " + many_times("a=1, ", 50'000) + "a=1 %}{% endwith %}",
       }) {
    SCOPED_TRACE(body.substr(0, 60));
    const Stopwatch clock;
    EXPECT_THAT(limit_error(start + body + "{% endfor %}{% endfor %}"),
                is_refusal("steps passes the limit of 40000000"));
    EXPECT_LT(clock.seconds(), 30);
  }
}

TEST(TemplateLimits, FindingTheTurnsCountsToo) {
  const std::string text =
      "{% for m in messages %}{{ m.content }}{% for i in range(50) %}"
      "{% generation %}{% endgeneration %}{% endfor %}{% endfor %}";
  EXPECT_THAT(input_error([&] { return render(text, 5000); }),
              AllOf(StartsWith("data.jsonl:7: "), HasSubstr("the number of steps passes the limit"),
                    EndsWith("Change the conversation, or choose another chat template.")));
}

TEST(TemplateLimits, ALongConversationIsWellWithinThem) {
  const std::string text =
      "{% for m in messages %}{{ '<|' + m.role + '|>' }}{% generation %}{{ m.content | trim | replace('x', 'y') }}"
      "<|end|>{% endgeneration %}{% endfor %}";
  EXPECT_TRUE(render(text, 5000, many_times("many words ", 400).c_str()).turns.back().has_value());
}

TEST(TemplateMemory, AMacroKeepsAnArgumentWhoseNameIsGone) {
  EXPECT_EQ(render("{% set ns = namespace() %}{% macro outer(a_name_on_the_heap) %}"
                   "{% macro inner() %}{{ a_name_on_the_heap }}{% endmacro %}{% set ns.f = inner %}{% endmacro %}"
                   "{{ outer(**{'a_name_on' ~ '_the_heap': 7}) }}{% set other = 'x' * 18 %}{{ ns.f() }}")
                .text,
            "7");
}

TEST(TemplateSandbox, ReachesNoFile) {
  const testing::ScratchFolder folder;
  const std::string path = "'" + folder.write("private.jinja", "{% set word = 'hidden' %}hidden").string() + "'";
  const std::pair<std::string, std::string> cases[] = {
      {"{% include " + path + " %}", "the tag 'include' is not implemented"},
      {"{% extends " + path + " %}", "the tag 'extends' is not implemented"},
      {"{% import " + path + " as other %}{{ other.word }}", "the tag 'import' is not implemented"},
      {"{% from " + path + " import word %}{{ word }}", "the tag 'from' is not implemented"},
      {"{{ open(" + path + ").read() }}", "'open' is undefined"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(limit_error(text), HasSubstr(message));
}

TEST(TemplateSandbox, ValuesHaveNoneOfPythonsInsides) {
  const std::string start = "{% macro m() %}{% endmacro %}{% for i in [1] %}";
  for (const std::string value : {"''", "(1)", "[]", "{}", "messages[0]", "namespace()", "loop", "m", "range", "cycler",
                                  "lipsum", "strftime_now", "''.join", "([1] | select)"}) {
    for (const char* name : {"__class__", "__globals__", "__init__", "__builtins__", "__self__", "gi_frame"}) {
      const std::string text = fmt::format(
          "{0}{{{{ {1}.{2} is defined, {1}['{2}'] is defined, [{1}] | selectattr('{2}', 'defined') | list }}}}", start,
          value, name);
      EXPECT_EQ(render(text + "{% endfor %}").text, "(False, False, [])") << text;
    }
  }
  EXPECT_THAT(limit_error("{{ '' | attr('__class__') }}"), HasSubstr("the filter 'attr' is not implemented"));
  EXPECT_THAT(limit_error("{{ '{0.__class__}'.format('') }}"), HasSubstr("field '0.__class__' is not implemented"));
}

TEST(TemplateSandbox, ReachesNoEnvironmentVariable) {
  const char* zone = std::getenv("TZ");
  const std::string old_zone = zone != nullptr ? zone : "";
  ::setenv("TZ", "HIDDEN0", 1);
  ::tzset();
  EXPECT_EQ(render("{{ TZ }}{{ env }}{{ environ }}{{ os }}{{ self }}{{ config }}${TZ}").text, "${TZ}");
  EXPECT_EQ(render("{{ strftime_now('%Z%^Z%-Z%#Z%EZ') }}").text, "");
  zone != nullptr ? ::setenv("TZ", old_zone.c_str(), 1) : ::unsetenv("TZ");
  ::tzset();
}

}  // namespace
}  // namespace drover::data
