#include "train/rewards/rules.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "config/rewards.h"
#include "support/scratch.h"

namespace drover::train {
namespace {

using Kind = config::RewardConfig::Kind;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::input_error;
using ::testing::ThrowsMessage;

config::RewardConfig reward(Kind kind, const std::string& text = "answer") {
  return {.place = {"run.yaml", 7}, .kind = kind, .text = text};
}

std::string record_with(const Json& answer) {
  return Json{{"prompt", "Q"}, {"fields", {{"question", "Q"}, {"answer", answer}}}}.dump();
}

std::optional<double> search(const std::string& pattern, std::string_view completion) {
  return make_reward_rule(reward(Kind::regex, pattern))->score({"", completion, {"rows.jsonl", 3}});
}

std::optional<double> compare(Kind kind, std::string_view completion, const Json& answer) {
  return make_reward_rule(reward(kind))->score({record_with(answer), completion, {"rows.jsonl", 3}});
}

TEST(RegexRule, SearchesAsPythonDoes) {
  const std::vector<std::tuple<std::string, std::string, double>> cases = {{"b+", "abbc", 1},
                                                                           {"d", "abc", 0},
                                                                           {"^b", "a\nb", 0},
                                                                           {"(?m)^b", "a\nb", 1},
                                                                           {"a$", "a\nb", 0},
                                                                           {"a$", "a\n", 1},
                                                                           {R"(a\Z)", "a\n", 0},
                                                                           {"a.b", "a\nb", 0},
                                                                           {"(?s)a.b", "a\nb", 1},
                                                                           {"(?P<x>a)(?P=x)", "aa", 1},
                                                                           {R"(^\w+$)", "été語", 1},
                                                                           {"(?i)É", "é", 1},
                                                                           {R"(\u00e9)", "é", 1},
                                                                           {"^a{,2}$", "aa", 1},
                                                                           {"^$", "", 1},
                                                                           {R"([\x80-\xff])", "é", 1},
                                                                           {R"(\\x41)", R"(\x41)", 1},
                                                                           {"a++a", "aa", 0},
                                                                           {".", "", 0},
                                                                           {"^.$", "\uFFFD", 1},
                                                                           {"^a\uFFFD$", "a\xF0", 1}};
  for (const auto& [pattern, completion, score] : cases) EXPECT_EQ(search(pattern, completion), score) << pattern;
}

TEST(RegexRule, TakesLongTextAndQuadraticPatterns) {
  EXPECT_EQ(search("^(a|b)*$", std::string(200'000, 'a')), 1);
  EXPECT_EQ(search(R"(^.*a.*\d)", std::string(5000, 'a')), 0);
}

TEST(RegexRule, GivesUpOnCatastrophicBacktracking) {
  EXPECT_THAT(
      [] { search("^(a|aa)+$", std::string(80, 'a') + "!"); },
      ThrowsMessage<RunError>(AllOf(HasSubstr("run.yaml:7"), HasSubstr("rows.jsonl:3"), HasSubstr("Simplify"))));
}

TEST(RegexRule, RejectsABadPattern) {
  for (const char* pattern : {"a\\", "\\x", "\\xZZ", "[a"}) EXPECT_THROW(search(pattern, ""), InputError) << pattern;
  EXPECT_THAT(input_error([] { search("(a", ""); }), HasSubstr("run.yaml:7: the `regex` `(a` is not"));
}

TEST(ExactMatch, ComparesStrippedText) {
  EXPECT_EQ(compare(Kind::exact_match, " New York\u00A0\n", "\tNew York"), 1);
  EXPECT_EQ(compare(Kind::exact_match, "new york", "New York"), 0);
  EXPECT_EQ(compare(Kind::exact_match, "", " "), 1);
  EXPECT_EQ(compare(Kind::exact_match, "\uFFFD", ""), 0);
  EXPECT_EQ(compare(Kind::exact_match, "42", 42), 1);
  EXPECT_EQ(compare(Kind::exact_match, "42.0", 42), 0);
  EXPECT_EQ(compare(Kind::exact_match, "true", true), 1);
  EXPECT_EQ(compare(Kind::exact_match, "null", nullptr), std::nullopt);
}

TEST(LastNumber, FindsEqualNumbers) {
  const std::vector<std::pair<std::string, Json>> cases = {{"First 7, then 1234.", "2 + 2 = <<2+2=4>>4\n#### 1,234"},
                                                           {"$1,234,567.50", 1234567.5},
                                                           {"\\boxed{1{,}000}", 1000},
                                                           {"1,2,3", 3},
                                                           {"1,2345", 2345},
                                                           {"3-4", 4},
                                                           {"3 - 4", 4},
                                                           {"GPT-4", 4},
                                                           {"so--4", 4},
                                                           {"x=-4.", -4},
                                                           {"\u22124", -4},
                                                           {"是-4", -4},
                                                           {"-$4", -4},
                                                           {"+04.00", 4},
                                                           {"-0.0", 0},
                                                           {"about -.5", -0.5},
                                                           {"so...5", 5},
                                                           {"0.00001", 1e-5},
                                                           {"1.5e3", 1500},
                                                           {"12eggs\uFFFD", 12}};
  for (const auto& [completion, answer] : cases)
    EXPECT_EQ(compare(Kind::last_number, completion, answer), 1) << completion;
}

TEST(LastNumber, TellsOthersApart) {
  for (const char* completion : {"", "four", "-4", "40", "0.4", "4 or 5", "-."}) {
    EXPECT_EQ(compare(Kind::last_number, completion, 4), 0) << completion;
  }
  EXPECT_EQ(compare(Kind::last_number, "100000000000000000001", "100000000000000000000"), 0);
  EXPECT_EQ(compare(Kind::last_number, "4", nullptr), std::nullopt);
}

TEST(RewardFields, MustHoldAnAnswer) {
  const auto misspelt = make_reward_rule(reward(Kind::exact_match, "anwser"));
  EXPECT_EQ(input_error([&] { misspelt->score({record_with(4), "", {"rows.jsonl", 1}}); }),
            "rows.jsonl:1: the row has no field `anwser`, which a reward (run.yaml:7) names. Did you mean `answer`?");
  EXPECT_THAT(input_error([] { compare(Kind::last_number, "", "four"); }),
              HasSubstr("rows.jsonl:3: the field `answer` is \"four\", with no number"));
  EXPECT_THAT(input_error([] { compare(Kind::exact_match, "", Json::array({4})); }),
              HasSubstr("rows.jsonl:3: the field `answer` is a list"));
}

TEST(RewardFields, AreCheckedInEveryRow) {
  const std::vector<data::TokenId> ids = {1, 2};
  data::SampleSet prompts;
  for (const Json& answer : std::vector<Json>{"#### 4", nullptr, "four"}) {
    prompts.add(
        {.ids = ids, .labels = ids, .place = {"rows.jsonl", prompts.size() + 1}, .record = record_with(answer)});
  }
  EXPECT_NO_THROW(check_reward_fields({reward(Kind::exact_match), reward(Kind::regex, "other")}, prompts));
  EXPECT_THAT(input_error([&] { check_reward_fields({reward(Kind::last_number)}, prompts); }),
              HasSubstr("rows.jsonl:3: "));
}

TEST(RewardNames, NumberRepeats) {
  EXPECT_THAT(
      config::reward_names({reward(Kind::regex), reward(Kind::model), reward(Kind::regex), reward(Kind::command),
                            reward(Kind::exact_match), reward(Kind::last_number), reward(Kind::regex)}),
      ElementsAre("regex", "model", "regex_2", "command", "exact_match", "last_number", "regex_3"));
}

}  // namespace
}  // namespace drover::train
