// What the comparison with transformers cannot show: messages, refusals, limits, threads and the fingerprint.
#include "data/chat/chat_template.h"

#include <gmock/gmock.h>

#include <ctime>
#include <future>

#include "base/json.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using testing::input_error;
using ::testing::StartsWith;

ChatTemplate load(const std::string& text, std::string_view variables = "{}") {
  return {{text, {"chat.jinja", 1}}, Json::parse(variables)};
}

std::string render(const ChatTemplate& chat, std::string_view messages = R"([{"role": "user", "content": "Hi"}])",
                   std::string_view tools = "null") {
  return chat.render(Json::parse(messages), Json::parse(tools), false, {"data.jsonl", 7}).text;
}

std::string error_of(const std::string& text) {
  return input_error([&] { return render(load(text)); });
}

std::string repeated(std::string_view part, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += part;
  return text;
}

TEST(ChatTemplate, ASyntaxErrorGivesItsLineInTheFile) {
  EXPECT_THAT(error_of("a\n{% if true %}\n{{ 1 + }}"), StartsWith("chat.jinja:3: line 3 of the chat template"));
  EXPECT_THAT(input_error([] { return ChatTemplate({"\n{{ }}", {"run.yaml", 10}}, Json::object()); }),
              StartsWith("run.yaml:11: line 2 of the chat template"));
  EXPECT_THAT(error_of("\n\xFF"), AllOf(StartsWith("chat.jinja:2: "), HasSubstr("not valid UTF-8")));
}

TEST(ChatTemplate, ARejectionGivesTheSampleAndTheTemplatesOwnWords) {
  EXPECT_THAT(error_of("\n{{ raise_exception('Speakers must take turns.') }}"),
              StartsWith("data.jsonl:7: line 2 of the chat template (chat.jinja) rejects this conversation: "
                         "Speakers must take turns. Change"));
  EXPECT_THAT(error_of("{{ 'a' + messages[0].name }}"), HasSubstr("'name' is undefined"));
}

TEST(ChatTemplate, RefusesWhatIsNotAConversation) {
  const ChatTemplate chat = load("");
  for (const char* messages : {"[]", "{}", R"(["Hi"])"}) {
    EXPECT_THAT(input_error([&] { return render(chat, messages); }), StartsWith("data.jsonl:7: the conversation"));
  }
  EXPECT_THAT(input_error([&] { return render(chat, "[{}]", "[1]"); }), StartsWith("data.jsonl:7: the tools"));
  const std::string deep = R"([{"content": )" + repeated("[", 600) + repeated("]", 600) + "}]";
  EXPECT_THAT(input_error([&] { return render(chat, deep); }), HasSubstr("the nesting of a value"));
}

TEST(ChatTemplate, NamesWhatIsNotImplemented) {
  const std::pair<const char*, std::string> cases[] = {
      {"{% include 'other' %}", "the tag 'include'"},
      {"{% call m() %}{% endcall %}", "the tag 'call'"},
      {"{% for x in [] recursive %}{% endfor %}", "a recursive loop"},
      {"{% macro m() %}{{ kwargs }}{% endmacro %}", "'kwargs' in a macro"},
      {"{{ range(*[1]) }}", "passing arguments with '*'"},
      {"{{ 'a' | wordwrap }}", "the filter 'wordwrap'"},
      {"{{ ['a'] | map('urlize') | list }}", "the filter 'urlize'"},
      {"{{ 'a'.zfill(3) }}", "the string method 'zfill'"},
      {"{{ cycler(1) }}", "the function 'cycler'"},
      {"{{ '{:>3}'.format(1) }}", "the format field ':>3'"},
      {"{{ 2 ** 64 }}", "an integer beyond 64 bits"},
      {"{{ range(3) }}", "printing a range"},
  };
  for (const auto& [text, name] : cases) EXPECT_THAT(error_of(text), HasSubstr(name + " is not implemented"));
}

TEST(ChatTemplate, ARunawayTemplateEndsInAnError) {
  const auto repeatedly = [](const std::string& value) {
    return "{% set n = namespace(v=['a'], s='a') %}{% for i in range(9999) %}{% set " + value + " %}{% endfor %}";
  };
  const std::pair<std::string, std::string> cases[] = {
      {"{{ range(10 ** 12) | length }}", "the length of a range"},
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "the number of steps"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "the depth of calls"},
      {"{{ 'abcdefgh' * 10 ** 12 }}", "the size of a text in bytes"},
      {"{{ [1] * 10 ** 12 }}", "the length of a list"},
      {repeatedly("n.s = n.s ~ n.s"), "the size of a text in bytes"},
      {repeatedly("n.v = [n.v]"), "the nesting of a value"},
      {"{{ " + repeated("(", 50'000), "the nesting of the template"},
      {"{{ 1" + repeated(" + 1", 50'000) + " }}", "the nesting of the template"},
      {repeated("{% if true %}", 50'000), "the nesting of the template"},
  };
  for (const auto& [text, what] : cases) EXPECT_THAT(error_of(text), HasSubstr(what + " passes the limit"));
}

TEST(ChatTemplate, PrintsTheDate) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    ::localtime_r(&now, &local);
    return std::to_string(local.tm_year + 1900) + " " + std::to_string(local.tm_mday);
  };
  const std::string before = today();
  const std::string printed = render(load("{{ strftime_now('%Y %-d') }}"));
  EXPECT_THAT(printed, AnyOf(before, today()));
}

TEST(ChatTemplate, FingerprintFollowsTheTextsAndTheVariables) {
  const std::string plain = load("{{ a }}").fingerprint();
  EXPECT_EQ(ChatTemplate({"{{ a }}", {"elsewhere"}}, Json::object()).fingerprint(), plain);
  EXPECT_NE(ChatTemplate({"{{ a }}", {}, "tools"}, Json::object()).fingerprint(), plain);
  EXPECT_NE(load("{{ b }}").fingerprint(), plain);
  EXPECT_NE(load("{{ a }}", R"({"a": 1})").fingerprint(), plain);
}

TEST(ChatTemplate, ThreadsShareOneTemplate) {
  const ChatTemplate chat = load("{% for m in messages %}{{ a + '<' + m.content }}{% endfor %}", R"({"a": "A"})");
  const auto count_right = [&] {
    int right = 0;
    for (int i = 0; i < 2000; ++i) right += render(chat) == "A<Hi" ? 1 : 0;
    return right;
  };
  auto other = std::async(std::launch::async, count_right);
  EXPECT_EQ(count_right(), 2000);
  EXPECT_EQ(other.get(), 2000);
}

TEST(ChatTemplate, NamesWhatIsWrongInAFolder) {
  const testing::ScratchFolder folder;
  EXPECT_FALSE(read_chat_template(folder.path()).has_value());
  const std::pair<const char*, const char*> cases[] = {
      {R"({"chat_template": 1})", "neither a string nor a list"},
      {R"({"chat_template": ["text"]})", "neither a string nor a list"},
      {R"({"chat_template": [{"name": "rag", "template": ""}]})", "none of the chat templates is named 'default'"},
  };
  for (const auto& [config, expected] : cases) {
    folder.write("tokenizer_config.json", config);
    EXPECT_THAT(input_error([&] { return read_chat_template(folder.path()); }),
                AllOf(HasSubstr("tokenizer_config.json: "), HasSubstr(expected)));
  }
}

}  // namespace
}  // namespace drover::data
