// What each key means, alone and with others, and the texts that are made from the table.
#include <fmt/format.h>

#include "config/keys.h"

#include <algorithm>

#include "loading.h"

namespace drover::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

TEST(Keys, TheTypeDecidesHowAValueIsRead) {
  const config::Config config =
      load(
          "learning_rate: 1e-5\nsave_strategy: no\nlora_dropout:\noutput_dir: no\n"
          "revision_of_model: 1e5\nsequence_len: '2_048'\nmax_steps: 1e3\nsample_packing: Yes\n"
          "tokens: [007, true, '']\nseed: 18446744073709551615\nbf16: off\nmin_sample_len: null\n",
          {"--tokens", "[007, true]"})
          .config;
  EXPECT_EQ(config.learning_rate, 0.00001);
  EXPECT_FALSE(config.lora_dropout);
  EXPECT_EQ(config.output_dir, "no");
  EXPECT_EQ(config.revision_of_model, "1e5");
  EXPECT_EQ(config.sequence_len, 2048);
  EXPECT_EQ(config.max_steps, 1000);
  EXPECT_TRUE(config.sample_packing);
  EXPECT_EQ(config.tokens, (Texts{"007", "true"}));
  EXPECT_EQ(config.seed, UINT64_MAX);
  EXPECT_EQ(config.bf16, config::Toggle::off);
  EXPECT_EQ(config.min_sample_len, 2);
  EXPECT_FALSE(config.is_set("min_sample_len"));
  EXPECT_EQ(config.place_of("learning_rate").line, 2);
  EXPECT_EQ(load("learning_rate: 0").config.learning_rate, 0.0);
  EXPECT_FALSE(load("max_steps: -1").config.max_steps);
}

TEST(Keys, FreeMappingsBecomeJson) {
  const config::Config config =
      load("model_config: {z: 1e-5, a: 010, b: '2', c: no, d: [2.0, ~, é], e: {}}", {"--overrides-of-model-config.f=3"})
          .config;
  EXPECT_EQ(config.overrides_of_model_config.text,
            R"({"z": 1.0e-05, "a": 10, "b": "2", "c": false, "d": [2.0, null, "é"], "e": {}, "f": 3})");
}

TEST(Keys, AxolotlSpellingsAreApplied) {
  const auto [config, notes] = load(R"(optimizer: adamw_torch_fused
bfloat16: true
device: cpu
chat_template: jinja
chat_template_jinja: t.jinja
loss_weighting: token
learning_rate: 0.5
cosine_min_lr_ratio: 0.25
adapter: lora
lora_target_modules: all-linear
evaluation_strategy: epoch
val_set_size: 0.1
datasets:
  - {path: a, type: completion, text_column: body, split: train, ds_type: json}
  - path: b
    message_field_role: from
    message_property_mappings: {content: value}
    roles: {user: human}
    train_on_eot: last
  - path: c
    type: {field_instruction: q, format: "{instruction}", system_format: ""}
)");
  EXPECT_THAT(notes, IsEmpty());
  EXPECT_EQ(config.bf16, config::Toggle::on);
  EXPECT_EQ(config.learning_rate_end, 0.125);
  EXPECT_TRUE(config.lora_target_linear);
  EXPECT_FALSE(config.lora_target_modules.pattern);
  EXPECT_EQ(config.evals_per_epoch, 1);
  ASSERT_EQ(config.datasets.size(), 3);
  EXPECT_EQ(config.datasets[0].field, "body");
  EXPECT_EQ(config.datasets[0].ds_type, config::DatasetFileType::json);
  const config::DatasetConfig& chat = config.datasets[1];
  EXPECT_EQ(chat.place.line, 16);
  EXPECT_EQ(chat.message_property_mappings.at("role"), "from");
  EXPECT_EQ(chat.message_property_mappings.at("content"), "value");
  EXPECT_EQ(chat.roles.at("user"), Texts{"human"});
  EXPECT_EQ(chat.train_on_eos, config::TrainOnEos::last);
  EXPECT_EQ(config.datasets[2].type, config::DatasetType::custom);
  EXPECT_EQ(config.datasets[2].custom.field_instruction, "q");
  EXPECT_EQ(config.datasets[2].custom.system_format, "");
}

TEST(Keys, BatchKeysAreResolved) {
  const auto sizes = [](const std::string& text) {
    const config::Config config = load(text).config;
    return std::vector{config.micro_batch_size, config.gradient_accumulation_steps, config.global_batch_size};
  };
  EXPECT_THAT(sizes(""), ElementsAre(1, 1, 1));
  EXPECT_THAT(sizes("micro_batch_size: 2\ngradient_accumulation_steps: 3"), ElementsAre(2, 3, 6));
  EXPECT_THAT(sizes("global_batch_size: 5"), ElementsAre(1, 5, 5));
  EXPECT_THAT(sizes("global_batch_size: 5\nmicro_batch_size: 2\ngradient_accumulation_steps: 9"), ElementsAre(2, 3, 5));
}

TEST(Keys, AdapterAndEvaluationKeysAreResolved) {
  EXPECT_EQ(load("lora_model_dir: out").config.adapter, config::AdapterKind::lora);
  EXPECT_FALSE(load("lora_r: 8").config.lora_r);
  EXPECT_EQ(load("adapter: lora\nlora_target_modules: .*_proj").config.lora_target_modules.pattern, ".*_proj");
  const config::Config both = load("adapter: lora\nlora_target_modules: [lm_head]\nlora_target_linear: true").config;
  EXPECT_TRUE(both.lora_target_linear);
  EXPECT_EQ(both.lora_target_modules.suffixes, Texts{"lm_head"});
  EXPECT_FALSE(load("val_set_size: 8\neval_strategy: no").config.evaluate_in_training);
  EXPECT_EQ(load("val_set_size: 8\neval_strategy: steps\nlogging_steps: 7").config.eval_steps, 7.0);
}

TEST(Keys, AmountsHaveUnitsInAnyCase) {
  for (const auto& [text, bytes] : std::vector<std::pair<std::string, int64_t>>{{"6GiB", 6LL << 30},
                                                                                {"1.5 gib", 3LL << 29},
                                                                                {"6g", 6LL << 30},
                                                                                {"6GB", 6'000'000'000},
                                                                                {"2000001", 2'000'001}}) {
    const config::Config config = load("memory_limit: " + text).config;
    EXPECT_EQ(config.memory_limit, bytes) << text;
    EXPECT_EQ(load_file(config::config_to_yaml(config)).config.memory_limit, bytes) << text;
  }
  for (const auto& [text, seconds] : std::vector<std::pair<std::string, double>>{
           {"7H", 25200}, {"180min", 10800}, {"1h 30m", 5400}, {"0.25s", 0.25}, {"2 days", 172800}}) {
    const config::Config config = load("training_time: " + text).config;
    EXPECT_EQ(config.training_time, seconds) << text;
    EXPECT_EQ(load_file(config::config_to_yaml(config)).config.training_time, seconds) << text;
  }
}

TEST(Keys, AnOpenMicroBatchStaysOpenInTheResolvedSettings) {
  const config::Config open = load("global_batch_size: 8").config;
  EXPECT_TRUE(load_file(config::config_to_yaml(open)).config.micro_batch_is_open);
  EXPECT_FALSE(load("global_batch_size: 8\nmicro_batch_size: 1").config.micro_batch_is_open);
  EXPECT_FALSE(load("gradient_accumulation_steps: 8").config.micro_batch_is_open);
}

TEST(Keys, AxolotlsOffloadedCheckpointingSetsBoth) {
  const config::Config config = load("gradient_checkpointing: offload").config;
  EXPECT_EQ(config.gradient_checkpointing, config::Toggle::on);
  EXPECT_EQ(config.activation_offloading, config::Toggle::on);
}

TEST(Keys, FsdpAndDeepSpeedMapOntoStagesAndOffloading) {
  const auto sharding = [](const std::string& text) {
    const config::Config config = load_file(config::config_to_yaml(load(text).config)).config;
    return fmt::format("{}{}{}{}", config.zero_stage.value_or(-1), config.shard_within_hosts ? " hybrid" : "",
                       config.offload_optimizer == config::Toggle::on ? " optimizer" : "",
                       config.offload_params == config::Toggle::on ? " params" : "");
  };
  const ScratchFolder folder;
  const std::string file = folder.write("zero3.json", R"({"zero_optimization": {"stage": 1, "overlap_comm": true},
                                                          "gradient_clipping": "auto", "fp16": {"enabled": "auto"}})");
  for (const auto& [text, expected] : std::vector<Case>{
           {"fsdp_config: {}\ndeepspeed:", "-1"},
           {"fsdp_config: {auto_wrap_policy: TRANSFORMER_BASED_WRAP}", "3"},
           {"fsdp_config: {reshard_after_forward: false, offload_params: true}", "2 optimizer params"},
           {"fsdp: [hybrid_shard, auto_wrap]\nfsdp_config: {fsdp_sharding_strategy: HYBRID_SHARD}", "3 hybrid"},
           {"fsdp: shard_grad_op offload", "2 optimizer params"},
           {"deepspeed: deepspeed_configs/zero3_bf16_cpuoffload_params.json", "3 params"},
           {"deepspeed: {zero_optimization: {stage: 2, offload_optimizer: {device: cpu}, offload_param: {device: "
            "none}}}",
            "2 optimizer"},
           {"deepspeed: " + file, "1"},
       }) {
    EXPECT_EQ(sharding(text), expected) << text;
  }
}

TEST(Keys, NotedKeysGetOneLine) {
  for (const auto& [text, message] : std::vector<Case>{
           {"flash_attention: true", "run.yaml:2: `flash_attention` has no effect: Drover uses its own kernels."},
           {"liger_rope: true", "`liger_rope` has no effect"},
           {"lora_mlp_kernel: true", "`lora_mlp_kernel` has no effect"},
           {"plugins: [axolotl.integrations.liger.LigerPlugin]", "`plugins` has no effect"},
           {"save_safetensors: false", "always saved as safetensors"},
           {"evals_per_epoch: 4", "without `val_set_size` or `test_datasets`"},
           {"early_stopping_patience: 3", "without `val_set_size` or `test_datasets`"},
           {"val_set_size: 4\neval_strategy: no\neval_steps: 3", "`eval_steps` has no effect"},
           {"val_set_size: 4\neval_strategy: no\neval_on_start: true", "`eval_on_start` has no effect"},
           {"eval_strategy: no\neval_steps: 3", "without `val_set_size` or `test_datasets`"},
           {"optimizer: sgd\nadam_beta2: 0.95", "without `optimizer: adamw`"},
           {"num_epochs: 3\nmax_steps: 5", ":2: `num_epochs` has no effect with `max_steps`"},
           {"global_batch_size: 2\nmicro_batch_size: 4", ":3: `micro_batch_size` is 2 and not 4"},
           {"adapter: none\nlora_model_dir: a", "`adapter` has no effect with `lora_model_dir`"},
           {"train_on_inputs: true\ndatasets: [{path: a, roles_to_train: user}]", ":3: `roles_to_train` has no effect"},
           {"lora_r: 8", "without `adapter: lora`"},
           {"lr_scheduler: constant\nwarmup_steps: 5", "`warmup_steps` has no effect"},
           {"global_batch_size: 4\nmicro_batch_size: 1\ngradient_accumulation_steps: 2",
            "has no effect with `global_batch_size`"},
           {"global_batch_size: 4\ngradient_accumulation_steps: 2", "has no effect with `global_batch_size`"},
           {"save_strategy: no\nsave_steps: 5", "`save_steps` has no effect with `save_strategy: no`"},
           {"loss_watchdog_patience: 5", "without `loss_watchdog_threshold`"},
           {"chat_template_kwargs: {enable_thinking: 'False'}", ":2: `False` in quotes is text"},
           {"some_future_feature: false", "is not a known key, and is ignored because it is empty or off"},
       }) {
    EXPECT_THAT(load(text).notes, ElementsAre(HasSubstr(message))) << text;
  }
}

TEST(Keys, KeysThatAskForNothingPass) {
  EXPECT_THAT(load(R"(load_in_4bit: false
wandb_project:
wandb_mode: disabled
fsdp: []
deepspeed: ""
fsdp_config: {}
tensor_parallel_size: 1
resume_from_checkpoint: null
adapter:
lora_target_linear: false
datasets: [{path: a, weight: 1.0, name: ~, chat_template: tokenizer_default}]
)")
                  .notes,
              IsEmpty());
}

TEST(Keys, BadSettingsAreRefusedWithPlaceAndRemedy) {
  for (const auto& [text, message] : std::vector<Case>{
           {"warmup_stpes: 5", "run.yaml:2: `warmup_stpes` is not a known key. Did you mean `warmup_steps`?"},
           {"fused_kernel: false", "Did you mean `fused_kernels`?"},
           {"special_tokens:\n  eos_tokn: a", ":3: `eos_tokn` is not a known key. Did you mean `eos_token`?"},
           {"learning_rate: fast", ":2: `learning_rate` cannot be `fast`. Write a number, at least 0."},
           {"learning_rate: nan", "cannot be `nan`"},
           {"learning_rate: 0,001", "cannot be `0,001`"},
           {"adam_beta1: 1", "at least 0 and below 1"},
           {"micro_batch_size: 0", "Write a whole number, at least 1"},
           {"max_steps: 2.5", "Write a whole number"},
           {"max_steps: 1e30", "Write a smaller number"},
           {"seed: -1", "at least 0"},
           {"val_set_size: 1.5", "a fraction below 1, or a whole number"},
           {"sample_packing: maybe", "Write true or false"},
           {"special_tokens: {pad_token: [PAD]}", "cannot be a list. Write one string, in quotes"},
           {"tokens: [a, '']", "has an empty entry"},
           {"lr_scheduler: cosin", "Did you mean `cosine`?"},
           {"optimizer: lion_8bit", "`optimizer: lion_8bit` is not supported by this version. Use `adamw`"},
           {"adapter: llama-adapter", "`adapter: llama-adapter` is not supported"},
           {"load_in_4bit: true", "`adapter: lora`"},
           {"adapter: qlora\nload_in_4bit: false", "Write `adapter: lora`"},
           {"adapter: lora\nload_in_4bit: true\nload_in_8bit: true", "Keep one of them"},
           {"adapter: qlora\nbnb_config_kwargs: {bnb_4bit_quant_type: fp4}", "Use `nf4`"},
           {"device: tpu", "`device: tpu` is not supported"},
           {"device: cuda:1", "CUDA_VISIBLE_DEVICES"},
           {"fp16: true\nbf16: true", "`fp16` does not go with `bf16`"},
           {"fp16: false\ndeepspeed: {fp16: {enabled: true}}", "fp16"},
           {"chat_template: jamba", "give one in `chat_template_jinja`"},
           {"save_strategy: epoch\nsave_steps: 5", "does not go with `save_steps`"},
           {"save_steps: 5\nsaves_per_epoch: 1", "does not go with `saves_per_epoch`"},
           {"save_strategy: best", "needs evaluations"},
           {"deepspeed: {bf16: {enabled: false}}\nbf16: true", "contradicts `bf16`"},
           {"deepspeed: {zero_optimization: {offload_param: {device: nvme, nvme_path: a}}}\noffload_dir: b",
            "contradicts `offload_dir`"},
           {"fsdp_config: {sharding_strategy: NO_SHARD, reshard_after_forward: true}", "contradicts"},
           {"deepspeed: absent.json", "does not exist"},
           {"deepspeed: {gradient_clipping: 0.5}", "set `max_grad_norm` in the config"},
           {"deepspeed: {zero_optimization: {stage: 4}}", "Write 0, 1, 2 or 3"},
           {"deepspeed: zero1.json\nfsdp: [full_shard]", "contradicts"},
           {"fsdp_config: {offload_params: true}\noffload_params: false", "contradicts `offload_params`"},
           {"fsdp_config: {ofload_params: true}", "Did you mean `offload_params`?"},
           {"partition_rules: [{match: a}]", "needs `match` and `placement`"},
           {"memory_limit: 6", "Write a size, such as `6GiB`"},
           {"memory_limit: -1GiB", "Write a size"},
           {"memory_limit: 6Gbit", "Write a size"},
           {"training_time: 7", "Write a time, such as `7h`"},
           {"training_time: 0s", "Write a time"},
           {"chat_template_date: 2025-02-30", "Write a date"},
           {"gradient_checkpointing: offload\nactivation_offloading: false", "does not go with"},
           {"relora: true", ":2: `relora` is not supported by this version. Remove it"},
           {"process_reward_model: true\nreward_model: true", "does not go with `reward_model`"},
           {"process_reward_model: true\nnum_labels: 1", "Write 2"},
           {"process_reward_model: true\ndatasets: [{path: a, type: alpaca}]", "need each other"},
           {"datasets: [{path: a, type: stepwise_supervised}]", "need each other"},
           {"lisa_n_layers: 1\nlisa_step_interval: 1\nunfrozen_parameters: [a]", "Keep one way"},
           {"use_eaft: true\neaft_k: 2000", "is above 1024"},
           {"adapter: lora\nrl: ppo\ntrl: {rewards: [{regex: a}]}\npeft: {loftq_config: {loftq_iter: 1}}",
            "would not start as its reference"},
           {"datasets: [{path: a, max_completion_length: 5}]", "applies only with `type: stepwise_supervised`"},
           {"qat: {activation_dtype: int8}", "`qat.weight_dtype` is unset"},
           {"qat: {weight_dtype: int8}", "Use `int4`, `nvfp4` or `mxfp4`"},
           {"qat: {weight_dtype: int4, activation_dtype: int4}", "Use `int8`, `nvfp4` or `mxfp4`"},
           {"qat: {weight_dtype: nvfp4, group_size: 32}", "this format has 16"},
           {"qat: {weight_dtype: int4}\nadapter: lora", "does not go with `adapter`"},
           {"qat: {weight_dtype: int4}\ntensor_parallel_size: 2", "a scale needs a whole row"},
           {"qat: {weight_dtype: int4}\nrl: dpo", "does not go with `rl`"},
           {"lisa_n_layers: 2", "LISA needs both"},
           {"lisa_n_layers: 2\nlisa_step_interval: 5\noptimizer: muon", "does not go with `optimizer`"},
           {"adapter: lora\npeft: {loftq_config: {loftq_bits: 2}}", "Write 4"},
           {"val_set_size: 2\ndo_causal_lm_eval: true", "only perplexity"},
           {"val_set_size: 2\ndo_causal_lm_eval: true\neval_causal_lm_metrics: [perplexity]\nz_loss: 1", "plain loss"},
           {"val_set_size: 2\nwandb_project: a\neval_table_size: 2", "the report shows answers"},
           {"plugins: [my.KDPlugin]", "the plugin `my.KDPlugin` is not supported"},
           {"val_set_size: 2\nmetric_for_best_model: bleu", "which no evaluation measures"},
           {"val_set_size: 2\nearly_stopping_patience: 3\neval_strategy: no", "it needs evaluations"},
           {"bf16: true\nbfloat16: false", ":3: `bfloat16` is the same key as `bf16` at "},
           {"datasets: [a.jsonl]", "Write `- path: FILE`"},
           {"datasets: [{type: alpaca}]", "the dataset has no `path`"},
           {"datasets: [{path: a, weight: 0}]", "`weight` cannot be `0`"},
           {"datasets: [{path: a, split: 'train[5%]'}]", "Write a name or a slice"},
           {"datasets: [{path: a, type: alpaca, field: x}]", "`field` applies only with `type: completion`"},
           {"datasets: [{path: a, message_field_role: a, message_property_mappings: {role: b}}]", "in two ways"},
           {"warmup_steps: 5\nwarmup_ratio: 0.1", "`warmup_steps` does not go with `warmup_ratio` at "},
           {"eval_steps: 5\nevals_per_epoch: 1", "does not go with `evals_per_epoch`"},
           {"val_set_size: 5\neval_steps: 5\neval_strategy: epoch", "does not go with `eval_steps`"},
           {"val_set_size: 5\ntest_datasets: [{path: a}]", "does not go with `test_datasets`"},
           {"lora_model_dir: a\nreinit_weights: true", "does not go with `lora_model_dir`"},
           {"lr_scheduler: warmup_stable_decay", "num_decay_steps"},
           {"lr_scheduler_kwargs: {num_decay_steps: 3}", "applies only with `lr_scheduler: warmup_stable_decay`"},
           {"lr_scheduler: constant\nlearning_rate_end: 0.1", "applies only with an `lr_scheduler` that decays"},
           {"learning_rate: 0.1\nlearning_rate_end: 0.2", "is above `learning_rate`"},
           {"chat_template: jinja", "has no template"},
           {"micro_batch_size: 1e12\ngradient_accumulation_steps: 1e12", "too many sequences"},
       }) {
    EXPECT_THAT(refusal(text), AllOf(HasSubstr(message), Not(HasSubstr("problems")))) << text;
  }
}

TEST(Keys, AllProblemsAreListedAtOnce) {
  EXPECT_THAT(input_error([] { load_file("seed: x\ngptq: true\nseed: 2\ndatasets:\n- pth: a\n", {"--threads=0"}); }),
              AllOf(HasSubstr("7 problems"), HasSubstr(":1: `seed`"), HasSubstr(":2: `gptq`"), HasSubstr(":3: `seed`"),
                    HasSubstr(":5: `pth`"), HasSubstr("--threads: "), HasSubstr("`base_model` is not set")));
}

TEST(Keys, AccessTokensAreNeverPrinted) {
  for (const char* text :
       {"hf_token: SECRET", "hub_token: [SECRET]", "wandb_api_key: SECRET", "my_token: SECRET", "hf_token:SECRET",
        "hf_token=SECRET", "hf_token: \"SECRET\n", "hf_token: *SECRET", "hf_token: !SECRET",
        "hf_token: SECRET\nhf_token: SECRET", "hf_token: SECRET: a", "seed: hf_SECRETSECRETSECRETSECRETSECRET"}) {
    EXPECT_THAT(refusal(text), Not(HasSubstr("SECRET"))) << text;
  }
  for (const Flags& flags : {Flags{"--hf-token=SECRET"}, Flags{"--hf-token", "SECRET"}, Flags{"--hf-token SECRET"},
                             Flags{"--hf-token=", "SECRET"}}) {
    EXPECT_THAT(refusal("", flags), Not(HasSubstr("SECRET"))) << flags[0];
  }
}

TEST(Resolved, LoadsAgainToTheSameSettings) {
  const config::Config config = load(R"(output_dir: "no"
revision_of_model: "1e5"
chat_template_jinja: "{% if a %}\n\t\"é\\ \u0085\u2028 #: ' 😀{% endif %}\n"
tokens: ["null", " a", "- b", "~", "<<", "[x]", ".5", "é"]
special_tokens: {eos_token: "<|end|>", additional_special_tokens: [a]}
chat_template_kwargs: {a: "true", b: [[], [1, {c: ~}]], "<<": ""}
learning_rate: 0.30000000000000004
adam_epsilon: 1e-30
lr_scheduler: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 3, decay_type: 1-sqrt}
lora_model_dir: out
lora_target_modules: .*proj
eval_strategy: no
global_batch_size: 5
micro_batch_size: 2
datasets:
  - {path: a, type: {format: "{instruction}\n", system_format: ""}}
  - {path: b, type: chat_template, message_field_role: from, roles: {user: [human]}}
test_datasets: [{path: c, type: completion, append_eos: false}]
)")
                                    .config;
  for (const std::string& text : {config::config_to_yaml(config), config::config_to_json(config)}) {
    const auto [again, notes] = load_file(text);
    EXPECT_THAT(notes, IsEmpty());
    EXPECT_EQ(config::config_to_json(again), config::config_to_json(config));
    EXPECT_EQ(again.tokens, config.tokens);
    EXPECT_EQ(again.chat_template_jinja, config.chat_template_jinja);
    EXPECT_EQ(again.chat_template_kwargs.text, config.chat_template_kwargs.text);
    EXPECT_EQ(again.learning_rate, 0.30000000000000004);
    EXPECT_EQ(again.lr_scheduler_kwargs.decay_type, config::DecayKind::one_minus_sqrt);
    EXPECT_EQ(again.lora_target_modules.pattern, ".*proj");
    EXPECT_FALSE(again.evaluate_in_training);
    EXPECT_EQ(again.datasets.at(0).custom.system_format, "");
    EXPECT_EQ(again.datasets.at(1).message_property_mappings.at("role"), "from");
    EXPECT_FALSE(again.test_datasets.at(0).append_eos);
  }
  // Readers of YAML 1.1 would take a bare `no` for false, and `1e-30` for text.
  EXPECT_THAT(config::config_to_yaml(config),
              AllOf(HasSubstr("output_dir: \"no\"\n"), HasSubstr("adam_epsilon: 1.0e-30\n")));
  EXPECT_THAT(load_file(config::config_to_yaml(load("").config)).notes, IsEmpty());
}

TEST(Table, EachUnappliedKeyIsNotedOrRefusedByName) {
  config::Draft draft;
  for (const config::Key& key : config::config_keys(draft)) {
    if (key.stance == config::Key::Stance::applied || key.field.read) continue;
    for (std::string name : config::split(key.names)) {
      std::ranges::replace(name, '*', 'x');
      const std::string others = "val_set_size: 2\nwandb_project: a\n", line = others + name;
      if (key.stance == config::Key::Stance::noted) {
        EXPECT_THAT(load(line + ": 3").notes, ElementsAre(HasSubstr(":4: `" + name + "` has no effect")));
      } else {
        EXPECT_THAT(refusal(others, {"--" + name, "3"}), HasSubstr("`" + name + "` is not supported"));
        EXPECT_THAT(load(line + ": false").notes, IsEmpty());
      }
    }
  }
}

TEST(Table, NamesEachKeyOnceAndDocumentsIt) {
  config::Draft draft;
  config::DatasetConfig dataset;
  const std::string page = config::config_reference();
  for (const config::Table& table : {config::config_keys(draft), config::dataset_keys(dataset)}) {
    for (const config::Key& key : table) {
      for (const std::string& name : config::split(key.names)) {
        EXPECT_EQ(config::find_key(table, name), &key) << name;
        EXPECT_THAT(page, HasSubstr(name + "`"));
      }
    }
  }
  EXPECT_THAT(page, AllOf(HasSubstr("| `sequence_len` | whole number, at least 2 | `512` |"),
                          HasSubstr("| `datasets.N.type.field_output` | text | `output` |")));
  EXPECT_THAT(config::config_help(), HasSubstr("  max_grad_norm (number, at least 0; default 1)\n"));
}

}  // namespace
}  // namespace drover::testing
