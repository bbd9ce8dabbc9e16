// What the comparison with AutoTokenizer cannot show: refusals, threads, long texts and the fingerprint.
#include "data/tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include <future>

#include "base/json.h"
#include "base/progress.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::input_error;

constexpr std::string_view tiny_tokenizer = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [0]}}
  },
  "decoder": {"type": "Metaspace", "replacement": "▁"},
  "model": {
    "type": "BPE",
    "vocab": {"<s>": 0, "▁": 1, "a": 2, "b": 3, "ab": 4, "▁ab": 5},
    "merges": [["a", "b"], "▁ ab"]
  }
})";

class TokenizerTest : public ::testing::Test {
 protected:
  // `patch` is merged into tokenizer.json.
  Tokenizer load(std::string_view patch = "{}", std::string_view config = "{}") const {
    Json file = Json::parse(tiny_tokenizer);
    file.merge_patch(Json::parse(patch));
    folder.write("tokenizer.json", file.dump());
    folder.write("tokenizer_config.json", config);
    return Tokenizer(folder.path());
  }

  std::string load_error() const {
    return input_error([&] { return Tokenizer(folder.path()); });
  }

  testing::ScratchFolder folder;
};

TEST_F(TokenizerTest, OffsetsKeepTheLeadingSpaceAndAreEmptyForTheTemplate) {
  const Encoding encoding = load().encode("ab ab<s>b", true);
  EXPECT_THAT(encoding.ids, ElementsAre(0, 5, 5, 0, 3));
  EXPECT_THAT(encoding.offsets, ElementsAre(Span{0, 0}, Span{0, 2}, Span{2, 5}, Span{5, 8}, Span{8, 9}));
}

TEST_F(TokenizerTest, LooksUpTokensAndRoles) {
  const Tokenizer tokenizer = load("{}", R"({"bos_token": "<s>", "eos_token": "</s>", "pad_token": null})");
  EXPECT_EQ(tokenizer.named_id("bos_token"), 0);
  EXPECT_EQ(tokenizer.named_id("eos_token"), 6);
  EXPECT_EQ(tokenizer.named_id("pad_token"), std::nullopt);
  EXPECT_EQ(tokenizer.id_of("ba"), std::nullopt);
  EXPECT_EQ(tokenizer.token_of(5), "▁ab");
  EXPECT_EQ(tokenizer.token_of(6), "</s>");
  EXPECT_EQ(tokenizer.token_of(7), "");
  EXPECT_EQ(tokenizer.decode(std::vector{-100, 0, 5, 99, 5}, true), "ab ab");
}

TEST_F(TokenizerTest, ASpecialTokenStaysSpecialWhenAddedAgain) {
  Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.add_token("<s>", false), 0);
  EXPECT_TRUE(tokenizer.is_special(0));
  EXPECT_THAT(tokenizer.encode("<s>", false).ids, ElementsAre(0));
}

TEST_F(TokenizerTest, FingerprintFollowsWhatDecidesTheIds) {
  Tokenizer tokenizer = load();
  const std::string plain = tokenizer.fingerprint();
  EXPECT_EQ(load("{}", R"({"model_max_length": 8})").fingerprint(), plain);
  EXPECT_NE(load(R"({"model": {"merges": ["a b"]}})").fingerprint(), plain);
  EXPECT_NE(load(R"({"post_processor": null})").fingerprint(), plain);
  EXPECT_NE(load("{}", R"({"split_special_tokens": true})").fingerprint(), plain);
  tokenizer.add_token("ba", false);
  EXPECT_NE(tokenizer.fingerprint(), plain);
}

TEST_F(TokenizerTest, EncodesAMegabyteWithoutSplitPointsQuickly) {
  std::string text;
  for (int i = 0; i < 500'000; ++i) text += "ab";
  const Tokenizer tokenizer = load();
  const Stopwatch clock;
  EXPECT_EQ(tokenizer.encode(text, false).ids.size(), 500'000U);
  EXPECT_LT(clock.seconds(), 20);  // Quadratic time would be many minutes.
}

TEST_F(TokenizerTest, ThreadsShareOneTokenizer) {
  const Tokenizer tokenizer = load(R"({"pre_tokenizer": {"type": "Whitespace"}})");
  const auto count_right = [&] {
    int right = 0;
    for (int i = 0; i < 2000; ++i) right += tokenizer.encode("ab ba", false).ids == std::vector{4, 3, 2} ? 1 : 0;
    return right;
  };
  auto other = std::async(std::launch::async, count_right);
  EXPECT_EQ(count_right(), 2000);
  EXPECT_EQ(other.get(), 2000);
}

TEST_F(TokenizerTest, ARepositoryKnownToMisnameItsClassIsTakenAsWritten) {
  const std::string cached = "models--deepseek-ai--DeepSeek-R1-Distill-Llama-8B/snapshots/0";
  folder.write(cached + "/tokenizer.json", tiny_tokenizer);
  folder.write(cached + "/tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizerFast"})");
  EXPECT_EQ(Tokenizer(folder.path() / cached).named_id("unk_token"), std::nullopt);
}

TEST_F(TokenizerTest, NamesWhatIsWrongInTokenizerJson) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", R"(model.type is "Unigram", which Drover does not implement)"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": null})", "is not a tokenizer"},
      {R"({"model": {"vocab": []}})", "model.vocab must be an object"},
      {R"({"model": {"vocab": {"c": -1}}})", R"(gives "c" an id)"},
      {R"({"model": {"vocab": {"c": 3}}})", R"(repeats the token "c" or its id 3)"},
      {R"({"model": {"merges": ["b a"]}})", R"(needs the token "ba")"},
      {R"({"model": {"merges": [["a"]]}})", "not a pair of tokens"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]}})",
       R"(normalizer.normalizers[1].type is "Precompiled")"},
      {R"({"normalizer": "NFC"})", R"(normalizer is "NFC", but must be an object)"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", R"(pre_tokenizer.type is "UnicodeScripts")"},
      {R"({"pre_tokenizer": {"replacement": ""}})", "must be one character"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}})", "is not a regular expression"},
      {R"({"post_processor": {"type": "Other"}})", R"(post_processor.type is "Other")"},
      {R"({"post_processor": {"single": []}})", "must hold the text exactly once"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [6]}}}})", "outside the vocabulary"},
      {R"({"decoder": {"type": "WordPiece"}})", R"(decoder.type is "WordPiece")"},
      {R"({"added_tokens": [{"id": 0}]})", "added_tokens[0].content is missing"},
  };
  for (const auto& [patch, expected] : cases) {
    EXPECT_THAT(input_error([&] { return load(patch); }), AllOf(HasSubstr("tokenizer.json: "), HasSubstr(expected)));
  }
}

TEST_F(TokenizerTest, NamesWhatIsWrongInTokenizerConfig) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"tokenizer_class": "T5Tokenizer"})", "tokenizer_class asks for T5Tokenizer"},
      {R"({"eos_token": 2})", "eos_token is 2, but must be text"},
      {R"({"added_tokens_decoder": {"x": {"content": "x"}}})", "added_tokens_decoder.x is not named by a token id"},
      {R"({"tokenizer_class": "LlamaTokenizer", "legacy": "no"})", "must be true or false"},
      {R"({"fast_tokenizer_files": []})", "fast_tokenizer_files"},
  };
  for (const auto& [config, expected] : cases) {
    EXPECT_THAT(input_error([&] { return load("{}", config); }),
                AllOf(HasSubstr("tokenizer_config.json: "), HasSubstr(expected)));
  }
}

TEST_F(TokenizerTest, GivesTheLineOfASyntaxError) {
  folder.write("tokenizer.json", "{\n\"model\": {\n,}}");
  EXPECT_THAT(load_error(), HasSubstr("tokenizer.json:3: is not valid JSON"));
  for (const std::string& broken : {std::string(), std::string(10, '[')}) {
    folder.write("tokenizer.json", broken);
    EXPECT_THAT(load_error(), HasSubstr("is not valid JSON"));
  }
}

TEST_F(TokenizerTest, SaysHowToConvertOlderFormats) {
  EXPECT_THAT(load_error(), HasSubstr("has no tokenizer.json"));
  for (const char* older : {"vocab.json", "tokenizer.model"}) {
    folder.write(older, "");
    EXPECT_THAT(load_error(), AllOf(HasSubstr(older), HasSubstr("save_pretrained")));
  }
}

TEST_F(TokenizerTest, RefusesWhatCannotBeEncodedOrAdded) {
  Tokenizer tokenizer = load(R"({"model": {"unk_token": "<unk>", "vocab": {"far": 7}}})");
  EXPECT_THAT(input_error([&] { return tokenizer.encode("a\xE2", false); }), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(input_error([&] { return tokenizer.encode("z", false); }), HasSubstr("<unk>"));
  EXPECT_THAT(input_error([&] { return tokenizer.add_token("", true); }), HasSubstr("empty"));
  EXPECT_THAT(input_error([&] { return tokenizer.add_token("new", true); }), HasSubstr("would share id 7"));
  EXPECT_THAT(input_error([&] { return tokenizer.set_named_token("end_token", "a"); }), HasSubstr("eos_token"));
}

}  // namespace
}  // namespace drover::data
