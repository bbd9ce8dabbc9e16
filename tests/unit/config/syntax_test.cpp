// The forms that a file and its flags can take.
#include "loading.h"

namespace drover::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string utf16(std::u16string_view text) { return {reinterpret_cast<const char*>(text.data()), text.size() * 2}; }

TEST(Yaml, EncodingsAndLineEndsDoNotMatter) {
  for (const std::string& text : Texts{
           "base_model: é😀\nchat_template_jinja: |\n  a\n  b\n",
           "\uFEFFbase_model: é😀\r\nchat_template_jinja: |\r\n  a\r\n  b\r\n",
           "base_model: é😀\rchat_template_jinja: |\r  a\r  b\r",
           "---\nbase_model:\té😀 # name\nchat_template_jinja: |\n  a\n  b\n...\n---\n",
           "{\n\t\"base_model\": \"é😀\",\n\t\"chat_template_jinja\": \"a\\nb\\n\"\n}\n",
           utf16(u"\uFEFFbase_model: é😀\r\nchat_template_jinja: |\r\n  a\r\n  b\r\n"),
       }) {
    const config::Config config = load_file(text).config;
    EXPECT_EQ(config.base_model, "é😀") << text;
    EXPECT_EQ(config.chat_template_jinja, "a\nb\n") << text;
  }
}

TEST(Yaml, AnchorsAndMergeKeysWork) {
  const config::Config config = load(R"(x-text: &text {type: completion, field: body, skip: 1}
x-more: &more {skip: 2, max_samples: 9}
datasets:
  - {path: &file a, <<: [*text, *more]}
  - <<: *text
    path: *file
    field: own
)")
                                    .config;
  ASSERT_EQ(config.datasets.size(), 2);
  EXPECT_EQ(config.datasets[0].field, "body");
  EXPECT_EQ(config.datasets[0].skip, 1);
  EXPECT_EQ(config.datasets[0].max_samples, 9);
  EXPECT_EQ(config.datasets[1].path, "a");
  EXPECT_EQ(config.datasets[1].field, "own");
}

TEST(Yaml, AKeyWrittenTwiceNamesBothLines) {
  EXPECT_THAT(refusal("seed: 1\n\nseed: 1\n"),
              AllOf(HasSubstr("run.yaml:4: `seed` is written twice"), HasSubstr("run.yaml:2. Remove one")));
}

TEST(Yaml, BadSyntaxIsRefusedWithItsLine) {
  std::string bomb = "a0: &a0 [x, x]\n";
  std::string chain = "a0: &a0 []\n";
  for (int i = 1; i < 100; ++i) {
    const std::string name = "a" + std::to_string(i), alias = "*a" + std::to_string(i - 1);
    const std::string start = std::string(name).append(": &").append(name).append(" [").append(alias);
    bomb.append(start).append(", ").append(alias).append("]\n");
    chain.append(start).append("]\n");
  }
  for (const auto& [text, message] : std::vector<Case>{
           {"datasets:\n\t- path: a\n", ":3: the line is indented with a tab"},
           {"special_tokens:\n\teos_token: a\n", ":3: the line is indented with a tab"},
           {"seed: 1\n  threads: 2\n", ":3: this is not valid YAML"},
           {"tokens: [a, b\n", ":2: this is not valid YAML"},
           {"output_dir: \"out\nseed: 1\n", ":2: a quote opened on this line"},
           {"output_dir: 'out\nseed: 1\n  ", ":2: a quote opened on this line"},
           {"output_dir: \"C:\\models\"\n", ":2: a backslash in double quotes"},
           {"seed:1\n", ":2: this is not valid YAML"},
           {"seed:1", ":2: `seed` is not followed by a colon and a space"},
           {"```yaml\nseed: 1\n```\n", ":2: the line is a Markdown fence"},
           {"seed:\u00A01\nthreads: 2\n", ":2: the line holds a no-break space"},
           {"sample_packing", ":2: `sample_packing` is not followed by a colon"},
           {"---\nseed: 1\n", ":2: a second YAML document starts here"},
           {"output_dir: caf\xE9\n", ":2: the text is not UTF-8"},
           {std::string("seed: 1\0", 8), ":2: the text holds a control character"},
           {"seed: !env SEED\n", ":2: a value starts with `!`"},
           {"seed: *missing\n", ":2: this is not valid YAML"},
           {"tokens: &self [*self]\n", ":2: an alias stands inside the value that it names"},
           {"<<: 1\n", ":2: `<<` merges mappings only"},
           {"chat_template_jinja: {{ a }}\n", ":2: a key is missing, or is not text"},
           {"tokens: " + std::string(10000, '[') + std::string(10000, ']'), ":2: values nest deeper than 64"},
           {chain, "values nest deeper than 64"},
           {bomb, "aliases expand too far: the limit is 32 MiB. Use fewer aliases"},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message)) << text.substr(0, 60);
  }
}

TEST(Yaml, FilesWithoutSettingsAreRefused) {
  for (const auto& [text, message] : std::vector<Case>{
           {"", "run.yaml: `base_model` is not set"},
           {"- a\n", "run.yaml:1: the file does not hold keys and values"},
           {",\n", "run.yaml:1: this is not valid YAML"},
           {std::string(5 << 20, '#'), "is too large to be a config"},
       }) {
    EXPECT_THAT(input_error([&] { load_file(text); }), HasSubstr(message));
  }
  EXPECT_THAT(input_error([] { config::load_config("no-such.yaml", {}); }), HasSubstr("no-such.yaml: cannot be read"));
  EXPECT_THAT(input_error([] { config::load_config("/dev/zero", {}); }),
              HasSubstr("/dev/zero: is too large to be a config: the limit is 4 MiB. Give the YAML file"));
}

TEST(Flags, WinOverTheFile) {
  const config::Config config =
      load("learning_rate: 1\nwarmup_steps: 4\nbfloat16: true\ndatasets: [{path: a, skip: 3, text_column: x}]",
           {"--learning-rate", "1e-4", "--weight_decay=0.5", "--sample-packing", "--no-fused-kernels", "--no-bf16",
            "--warmup-steps=", "--datasets.0.path", "b", "--datasets.0.field=y", "--datasets.1", "{path: c}",
            "--datasets.1.max-samples", "2", "--max-steps", "-1", "--seed=1", "--seed=2"})
          .config;
  EXPECT_EQ(config.learning_rate, 1e-4);
  EXPECT_EQ(config.place_of("learning_rate").str(), "--learning-rate");
  EXPECT_EQ(config.weight_decay, 0.5);
  EXPECT_TRUE(config.sample_packing);
  EXPECT_FALSE(config.fused_kernels);
  EXPECT_EQ(config.bf16, config::Toggle::off);
  EXPECT_FALSE(config.warmup_steps);
  EXPECT_EQ(config.seed, 2);
  ASSERT_EQ(config.datasets.size(), 2);
  EXPECT_EQ(config.datasets[0].path, "b");
  EXPECT_EQ(config.datasets[0].skip, 3);
  EXPECT_EQ(config.datasets[0].field, "y");
  EXPECT_EQ(config.datasets[1].max_samples, 2);
}

TEST(Flags, AreAWholeConfigAndKeepTextAsText) {
  const config::Config config =
      config::load_config(std::nullopt,
                          {"--base-model", "m", "--special-tokens.pad-token", "[PAD]", "--chat-template-jinja",
                           "{{ a }}: #b", "--adapter=lora", "--lora-target-modules", "[q, v]", "--output-dir=a=b"})
          .config;
  EXPECT_EQ(config.special_tokens.named.at("pad_token"), "[PAD]");
  EXPECT_EQ(config.chat_template_jinja, "{{ a }}: #b");
  EXPECT_EQ(config.lora_target_modules.suffixes, (Texts{"q", "v"}));
  EXPECT_EQ(config.output_dir, "a=b");
}

TEST(Flags, BadOnesAreRefusedByName) {
  for (const auto& [flags, message] : std::vector<std::pair<Flags, std::string>>{
           {{"--lerning-rate", "1"}, "--lerning-rate: `lerning_rate` is not a known key. Did you mean"},
           {{"--lerning-rate="}, "is not a known key"},
           {{"--no-such-thing"}, "--no-such-thing: `such_thing` is not a known key"},
           {{"--output-dir"}, "--output-dir: `output_dir` needs a value"},
           {{"--ebft.stride=1"}, "--ebft.stride: `ebft` is not supported"},
           {{"--tokens", "a", "b"}, "--tokens: more than one value follows"},
           {{"--tokens", "[a"}, "--tokens: this is not valid YAML"},
           {{"--datasets.3.path=a"}, "`datasets` is a list, and has no entry `3`"},
           {{"--seed.a=1"}, "`seed` cannot be a mapping"},
           {{"--"}, "the flag names no key"},
           {{"seed=1"}, "`seed` is not a flag"},
       }) {
    EXPECT_THAT(refusal("", flags), HasSubstr(message)) << flags[0];
  }
}

}  // namespace
}  // namespace drover::testing
