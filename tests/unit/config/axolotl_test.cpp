// Axolotl's spellings, and the rules across the keys of data and order.
#include "config/split.h"
#include "loading.h"

namespace drover::testing {
namespace {

using ::testing::HasSubstr;

TEST(Axolotl, AnOlderSpellingResolvesAsTheNewerDoes) {
  for (const auto& [older, newer] : std::vector<std::pair<std::string, std::string>>{
           {"batch_size: 6\nmicro_batch_size: 2", "gradient_accumulation_steps: 3\nmicro_batch_size: 2"},
           {"datasets: [{path: a, chat_template: chatml}]", "datasets: [{path: a}]\nchat_template: chatml"},
           {"warmup_steps: 0.1", "warmup_ratio: 0.1"},
           {"adam_eps: 1e-5\neta_min: 1e-7", "adam_epsilon: 1e-5\nlearning_rate_end: 1e-7"},
           {"optimizer: paged_adamw_32bit", "optimizer: adamw"},
           {"datasets: [{path: a, type: sharegpt, train_on_split: test}]",
            "datasets: [{path: a, type: chat_template, split: test}]"},
           {"max_steps: 1\npretraining_dataset: a\npretrain_multipack_buffer_size: 9",
            "max_steps: 1\npretraining_dataset: [{path: a}]\nstreaming_multipack_buffer_size: 9"},
           {"gradient_checkpointing: false\nfsdp_config: {activation_checkpointing: true}",
            "gradient_checkpointing: true\nzero_stage: 3"},
           {"tiled_mlp: true\nuse_swanlab: true\nplugins: [axolotl.integrations.kernels.KernelsPlugin]", ""},
       }) {
    EXPECT_EQ(config::config_to_yaml(load(older).config), config::config_to_yaml(load(newer).config)) << older;
  }
}

TEST(Axolotl, TheResolvedSettingsRepeatTheRun) {
  const config::Config config = load(
                                    "max_steps: 5\nchat_template: tokenizer_default_fallback_chatml\nuse_pose: true\n"
                                    "pose_split_on_token_ids: [3, 4]\ntest_datasets: [{path: b, type: 'alpaca:chat'}]\n"
                                    "pretraining_dataset: [{path: a, split: 'train[:9]', weight: 0.5}]")
                                    .config;
  const std::string resolved = config::config_to_yaml(config);
  const config::Config again = load_file(resolved).config;
  EXPECT_EQ(config::config_to_yaml(again), resolved);
  EXPECT_EQ(again.pose_split_on_token_ids, (std::vector<int64_t>{3, 4}));
  EXPECT_THAT(*again.test_datasets.at(0).custom.no_input_format,
              ::testing::EndsWith("request.\nUSER: {instruction}\nASSISTANT:"));
  EXPECT_EQ(again.test_datasets[0].custom.system_format, "");
}

TEST(Axolotl, WhatCannotBeDoneIsRefusedByName) {
  const std::string stream = "max_steps: 1\npretraining_dataset: ";
  for (const auto& [text, message] : std::vector<Case>{
           {"streaming: true", "`streaming` has no end, so it needs `max_steps`"},
           {stream + "a\ndatasets: [{path: b}]", "`pretraining_dataset` does not go with `datasets`"},
           {stream + "a\nval_set_size: 0.1", "`val_set_size` does not go with `pretraining_dataset`"},
           {stream + "[{path: a, split: 'train[:5%]'}]", "cannot use percentages"},
           {stream + "[{path: a, type: tokens, skip: 1}]", "`skip` applies only with a `type` other than `tokens`"},
           {"datasets: [{path: a, type: tokens}]", "`type: tokens` is only streamed"},
           {"use_pose: true\nsequence_len: 40000", "`pose_max_context_len` is 32768"},
           {"batch_size: 3\nmicro_batch_size: 2", "not a multiple of `micro_batch_size`"},
           {"chat_template: chatml\nchat_template_jinja: x", "does not go with `chat_template_jinja`"},
           {"chat_template: gemma\ndatasets: [{path: a, chat_template: chatml}]", "differs from `gemma`"},
           {"datasets: [{path: a, data_files: {train: b}}]", "`data_files` cannot name splits"},
           {"chat_template: llama4", "`chat_template: llama4` is not supported"},
           {"optimizer: adafactor", "`optimizer: adafactor` is not supported"},
           {"processor_type: VoxtralProcessor", "Write `AutoProcessor`"},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message));
  }
  for (const char* split : {"[:5]", "train[5]", "train[:101%]", "train[1:2:3]", "train[:x]", "train+", "a/b"}) {
    EXPECT_FALSE(config::parse_split(split)) << split;
  }
}

}  // namespace
}  // namespace drover::testing
