// A tokenizer from a stranger takes bounded time and memory, or is refused.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/progress.h"
#include "data/tokenizer/tokenizer.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using testing::input_error;

// `count` times `item` with commas between, and its number in place of {0}.
std::string listed(int count, std::string_view item) {
  std::string text;
  for (int i = 0; i < count; ++i) text += (i > 0 ? "," : "") + fmt::format(fmt::runtime(item), i);
  return text;
}

std::string sequence(std::string_view stage, std::string_view list, std::string_view steps) {
  return fmt::format(R"("{}": {{"type": "Sequence", "{}": [{}]}},)", stage, list, steps);
}

std::string split(std::string_view regex) {
  return fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}}})", regex);
}

class TokenizerLimits : public ::testing::Test {
 protected:
  // `members` go into tokenizer.json, each with its comma.
  Tokenizer load(const std::string& members, std::string_view config = "{}",
                 const std::string& vocabulary = R"({"a": 0, " ": 1, "b": 2})") const {
    folder.write("tokenizer.json", "{" + members + R"("model": {"merges": [], "vocab": )" + vocabulary + "}}");
    folder.write("tokenizer_config.json", config);
    return Tokenizer(folder.path());
  }

  testing::ScratchFolder folder;
};

TEST_F(TokenizerLimits, AFilePastOneIsRefused) {
  const auto post_processor = [](int pieces, int ids) {
    return fmt::format(R"("post_processor": {{"type": "TemplateProcessing", "single": [{}], )"
                       R"("special_tokens": {{"a": {{"ids": [{}]}}}}}},)",
                       listed(pieces, R"({{"SpecialToken": {{"id": "a"}}}})"), listed(ids, "0"));
  };
  const auto nested = [](int depth) { return R"("x": )" + std::string(depth, '[') + std::string(depth, ']') + ","; };
  EXPECT_EQ(load(nested(63)).size(), 3);
  const std::pair<std::string, std::string> cases[] = {
      {nested(64), "tokenizer.json:1: its JSON nests deeper than 64"},
      {nested(100'000), "tokenizer.json:1: its JSON nests deeper than 64"},
      {sequence("normalizer", "normalizers", listed(65, R"({{"type": "NFC"}})")), "normalizer has more than 64 steps"},
      {sequence("pre_tokenizer", "pretokenizers", split(std::string(16385, 'a'))), "Regex is longer than 16384 bytes"},
      {post_processor(2000, 0), "post_processor.single adds more than 1024 tokens"},
      {post_processor(100, 100), "post_processor.single adds more than 1024 tokens"},
  };
  const auto is_refusal = [&](const std::string& problem) {
    return AllOf(HasSubstr(folder.path().string()), EndsWith(problem + ". Fix the file, or download it again."));
  };
  for (const auto& [members, problem] : cases) {
    EXPECT_THAT(input_error([&] { return load(members); }), is_refusal(problem));
  }
  EXPECT_THAT(input_error([&] { return load("", "{}", R"({"a": 4194305})"); }), is_refusal("from 0 to 4194304"));
  EXPECT_THAT(input_error([&] { return load("", "{" + listed(2000, R"("r{0}_token": "a")") + "}"); }),
              is_refusal("makes more than 1024 roles of tokens"));
  EXPECT_THAT(input_error([&] { return load("", R"({"eos_token": ")" + std::string(1025, 'a') + "\"}"); }),
              HasSubstr("is longer than 1024 bytes. Shorten it"));

  fs::remove(folder.path() / "tokenizer.json");
  fs::create_symlink("/dev/zero", folder.path() / "tokenizer.json");
  EXPECT_THAT(input_error([&] { return Tokenizer(folder.path()); }), is_refusal("a tokenizer: the limit is 256 MiB"));
}

TEST_F(TokenizerLimits, NoStageBlowsATextUp) {
  const std::string doubling = listed(64, R"({{"type": "Replace", "pattern": {{"String": "a"}}, "content": "aa"}})");
  const std::string long_text = '"' + std::string(1 << 20, 'a') + '"';
  const std::string at_once = R"({"type": "Replace", "pattern": {"String": ""}, "content": )" + long_text + "}";
  for (const std::string& stage : {
           sequence("normalizer", "normalizers", doubling),
           sequence("normalizer", "normalizers", at_once),
           sequence("normalizer", "normalizers", R"({"type": "Prepend", "prepend": )" + long_text + "}"),
           sequence("pre_tokenizer", "pretokenizers", listed(64, R"({{"type": "ByteLevel", "use_regex": false}})")),
           sequence("decoder", "decoders", doubling),
           sequence("decoder", "decoders", R"({"type": "Fuse"},)" + at_once),
       }) {
    const Tokenizer tokenizer = load(stage);
    const std::string text = std::string(10'000, 'a') + std::string(10'000, ' ');
    EXPECT_THAT(input_error([&] { return tokenizer.decode(tokenizer.encode(text, false).ids, false); }),
                AllOf(HasSubstr("more than 16 times as long. Fix"), HasSubstr("tokenizer.json")));
  }
}

TEST_F(TokenizerLimits, BacktrackingIsCountedOverTheWholeText) {
  std::string words;
  for (int i = 0; i < 20'000; ++i) words += std::string(20, 'a') + " ";
  std::string calls = "(a?)";  // Each group calls the one before it twice.
  for (int i = 1; i < 22; ++i) calls += fmt::format(R"((\\g<{0}>\\g<{0}>))", i);
  const std::pair<std::string, std::string> cases[] = {
      {split("(a|aa|a)+(?=b)"), std::string(100, 'a')},                   // In one match.
      {split("a*(?!a|$)"), std::string(1'000'000, 'a')},                  // In one search.
      {R"({"type": "WhitespaceSplit"},)" + split("(a|a)+(?=b)"), words},  // In many searches.
      {split(calls), "c"},                                                // In memory.
  };
  for (const auto& [steps, text] : cases) {
    const Tokenizer tokenizer = load(sequence("pre_tokenizer", "pretokenizers", steps));
    const Stopwatch clock;
    EXPECT_THAT(input_error([&] { return tokenizer.encode(text, false); }),
                AllOf(HasSubstr("regular expression gave up"), EndsWith("simplify the expression in tokenizer.json.")))
        << steps;
    EXPECT_LT(clock.seconds(), 30);
    // The next text has a budget of its own.
    EXPECT_EQ(load(sequence("pre_tokenizer", "pretokenizers", split("a*(?!a|$)")))
                  .encode(std::string(999, 'a'), false)
                  .ids.size(),
              999);
  }
}

TEST_F(TokenizerLimits, LongRunsAreWithinThemForAUsualExpression) {
  const Tokenizer tokenizer =
      load(sequence("pre_tokenizer", "pretokenizers", split(R"( ?\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+)")));
  EXPECT_EQ(tokenizer.encode(std::string(2'000'000, ' ') + std::string(2'000'000, 'a'), false).ids.size(), 4'000'000);
}

TEST_F(TokenizerLimits, MatchesNeverOverlap) {
  const Tokenizer tokenizer = load(sequence(
      "normalizer", "normalizers", R"({"type": "Replace", "pattern": {"Regex": "(?<=\\Ka)a"}, "content": "b"})"));
  EXPECT_THAT(tokenizer.encode("aaa", false).ids, ElementsAre(2, 2));
}

TEST_F(TokenizerLimits, ManyAddedTokensLoadAndSaveQuickly) {
  constexpr int count = 50'000;
  const std::string file = listed(count, R"({{"id": {0}, "content": "<{0}>", "normalized": true}})");
  const std::string config = listed(count, R"("{0}": {{"content": "<{0}>", "normalized": false}})");
  const Stopwatch clock;
  const Tokenizer tokenizer =
      load(R"("added_tokens": [)" + file + "],", R"({"added_tokens_decoder": {)" + config + "}}");
  tokenizer.save(folder.path() / "saved");
  EXPECT_THAT(Tokenizer(folder.path() / "saved").encode("<49999>", false).ids, ElementsAre(count + 2));
  EXPECT_LT(clock.seconds(), 30);  // Quadratic time would be many minutes.
}

}  // namespace
}  // namespace drover::data
