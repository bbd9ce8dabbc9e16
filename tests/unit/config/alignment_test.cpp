// The keys of preference training, reward models and rollouts.
#include "base/files.h"
#include "config/loading.h"

namespace drover::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// `more` goes inside `trl`.
std::string rollouts(const std::string& rl, const std::string& more = "") {
  return "rl: " + rl + "\ntrl: {rewards: [{regex: a}], " + more + "}\n";
}

TEST(Alignment, BetaHasOneHome) {
  for (const auto& [text, beta] : std::vector<std::pair<std::string, double>>{
           {"rl: dpo", 0.1},
           {"rl: kto\nrl_beta: 0.5", 0.5},
           {"trl: {beta: 0.3}\nrl: ipo\nrl_beta: 0.3", 0.3},
           {"rl: orpo\norpo_alpha: 0.2", 0.2},
           {"rl: dpo\norpo_alpha: 0.2", 0.1},
           {rollouts("grpo"), 0},
           {rollouts("ppo"), 0.05},
           {rollouts("ppo", "kl_coef: 0"), 0},
       }) {
    EXPECT_EQ(load(text).config.trl.beta, beta) << text;
  }
  EXPECT_EQ(load("rl: dpo\ntrl: {beta: 0.3}", {"--rl-beta", "0.4"}).config.trl.beta, 0.4);
  EXPECT_EQ(load("rl: dpo\nrl_beta: 0.3", {"--trl.beta=0.4"}).config.trl.beta, 0.4);
  EXPECT_FALSE(load("reward_model: true\nrl_beta: 0.3").config.trl.beta);
}

TEST(Alignment, RolloutsHaveTheDefaultsOfTheirObjective) {
  const config::TrlConfig grpo = load(rollouts("grpo", "epsilon: 0.1, scale_rewards: false")).config.trl;
  EXPECT_EQ(std::tuple(*grpo.num_generations, *grpo.temperature, *grpo.num_iterations), std::tuple(8, 1.0, 1));
  EXPECT_EQ(grpo.epsilon_high, 0.1);
  EXPECT_EQ(grpo.scale_rewards, config::RewardScaling::none);
  const config::TrlConfig ppo = load(rollouts("ppo", "cliprange: 0.3, response_length: 9")).config.trl;
  EXPECT_EQ(std::tuple(*ppo.num_generations, *ppo.temperature, *ppo.num_iterations), std::tuple(1, 0.7, 4));
  EXPECT_EQ(std::tuple(ppo.epsilon, ppo.max_completion_length), std::tuple(0.3, 9));
}

TEST(Alignment, RewardsAreRead) {
  const auto rewards = load(
                           "rl: grpo\ntrl:\n  rewards:\n  - {model: ~/judge, weight: -0.5}\n"
                           "  - {command: [python, ~/score.py], timeout: 2min}\n  - last_number: answer")
                           .config.trl.rewards;
  ASSERT_EQ(rewards.size(), 3);
  EXPECT_EQ(rewards[0].text, with_home_expanded("~/judge"));
  EXPECT_EQ(rewards[0].weight, -0.5);
  EXPECT_THAT(rewards[1].command, ElementsAre("python", with_home_expanded("~/score.py")));
  EXPECT_EQ(rewards[1].timeout, 120);
  EXPECT_EQ(rewards[2].kind, config::RewardConfig::Kind::last_number);
  EXPECT_EQ(rewards[2].place.line, 7);
}

TEST(Alignment, TheResolvedSettingsRepeatTheRun) {
  for (const std::string& text : Texts{
           "rl: dpo\ndpo_label_smoothing: 0.1\ndatasets: [{path: a, type: chatml.intel, field_chosen: good}]",
           "rl: dpo\ndpo_loss_type: [ipo]\ndatasets: [{path: a, type: {field_prompt: q, chosen_format: ' {chosen}'}}]",
           "rl: kto\ndatasets: [{path: a, type: user_defined.default, prompt_format: '{prompt}'}]",
           "rl: kto\nkto_desirable_weight: 2",
           "rl: simpo\ncpo_alpha: 0\ntrl: {disable_dropout: false}",
           "reward_model: true\nnum_labels: 1\ncenter_rewards_coefficient: 0.01",
           rollouts("grpo", "loss_type: dr_grpo"),
           "global_batch_size: 4\n" + rollouts("ppo", "ptx_coef: 0.1, ptx_datasets: [{path: b, type: completion}]"),
           "rl: ppo\ntrl: {rewards: [{command: [a, '1'], timeout: 5}, {exact_match: b, weight: 0}, {regex: '\\d'}]}",
       }) {
    const std::string resolved = config::config_to_yaml(load(text).config);
    const auto [again, notes] = load_file(resolved);
    EXPECT_EQ(config::config_to_yaml(again), resolved) << text;
    EXPECT_THAT(notes, IsEmpty()) << text;
  }
  EXPECT_EQ(load("rl: dpo\ndpo_loss_type: ipo").config.rl, config::RlKind::ipo);
  EXPECT_THAT(config::config_to_yaml(load("rl: dpo").config), Not(HasSubstr("temperature")));
}

TEST(Alignment, OtherRunsGainNoKeys) {
  const std::string plain = config::config_to_yaml(load("datasets: [{path: a}]").config);
  for (const char* word : {"rl:", "reward", "kto", "simpo", "cpo", "dpo", "chosen"}) {
    EXPECT_THAT(plain, Not(HasSubstr(word)));
  }
  EXPECT_EQ(config::config_to_yaml(load("datasets: [{path: a}]\nsimpo_gamma: 1\ntrl: {beta: 1, top_k: 5}").config),
            plain);
}

TEST(Alignment, KeysWithoutEffectAreNoted) {
  for (const auto& [text, message] : std::vector<Case>{
           {"rl_beta: 0.2", "`rl_beta` has no effect on training without `rl`"},
           {"rl: ipo\ndpo_label_smoothing: 0.1", "`dpo_label_smoothing` has no effect"},
           {"trl: {temperature: 0.5}\nrl: dpo", "`temperature` has no effect on training without `rl: grpo` or `ppo`"},
           {rollouts("grpo", "vf_coef: 1"), "`vf_coef` has no effect on training without `rl: ppo`"},
           {rollouts("grpo", "disable_dropout: false"), "`disable_dropout` has no effect"},
           {rollouts("grpo", "use_vllm: true"), "`use_vllm` has no effect"},
           {rollouts("grpo") + "sample_packing: true", "`sample_packing` has no effect with `rl: grpo`"},
           {"rl: dpo\nadapter: lora\nlora_dropout: 0.1", "`lora_dropout` has no effect"},
           {"rl: dpo\ndatasets: [{path: a, field_label: b}]", "`field_label` has no effect"},
       }) {
    EXPECT_THAT(load(text).notes, Contains(HasSubstr(message))) << text;
  }
  EXPECT_EQ(load("rl: ipo\ndpo_label_smoothing: 0.1").config.dpo_label_smoothing, 0);
  EXPECT_EQ(load(rollouts("grpo", "num_mini_batches: 4")).config.trl.num_mini_batches, 1);
  EXPECT_TRUE(load(rollouts("ppo", "disable_dropout: false")).config.trl.disable_dropout);
}

TEST(Alignment, WhatCannotBeDoneIsRefusedByName) {
  for (const auto& [text, message] : std::vector<Case>{
           {"rl: gdpo", "`rl: gdpo` is not supported"},
           {"rl: dpo\nreward_model: true", "`reward_model` does not go with `rl`"},
           {"rl: dpo\nrl_beta: 0", ":3: `rl_beta` is 0"},
           {"rl: dpo\nrl_beta: 1\ntrl: {beta: 2}", "`rl_beta` does not go with `trl.beta`"},
           {"rl: dpo\ndpo_loss_type: [exo_pair]", "infinite without label smoothing"},
           {"rl: dpo\ndpo_loss_type: [sigmoid, ipo]\ndpo_loss_weights: [1]", "has 1 entries"},
           {"reward_model: true\nnum_labels: 2", "`num_labels: 2` is not supported"},
           {"rl: grpo", "nothing scores the completions"},
           {"rl: grpo\ntrl: {rewards: [{regex: a, model: b}]}", "exactly one of"},
           {"rl: grpo\ntrl: {rewards: [{weight: 1}]}", "exactly one of"},
           {rollouts("grpo", "reward_funcs: [score]"), "write `mine.accuracy`"},
           {rollouts("grpo", "reward_funcs: [a.b], reward_weights: [1, 2]"), "Give one for each function"},
           {rollouts("grpo", "num_generations: 1"), "2 or more"},
           {rollouts("grpo", "temperature: 0"), "`temperature` cannot be `0`"},
           {rollouts("grpo") + "global_batch_size: 12", "not a multiple of `trl.num_generations`, 8"},
           {rollouts("ppo", "num_mini_batches: 5") + "global_batch_size: 4", "`trl.num_mini_batches` is 5"},
           {rollouts("ppo", "ptx_coef: 0.1"), "has no text to train on"},
           {rollouts("ppo", "ptx_datasets: [{path: a}]"), "has no share of the loss"},
           {rollouts("ppo", "ptx_coef: 0.1, ptx_datasets: [{path: a, type: tokens}]"), "cannot be token shards"},
           {rollouts("ppo") + "context_parallel_size: 2", "`context_parallel_size` does not go with `rl`"},
           {"rl: dpo\nstreaming: true\nmax_steps: 1", "`streaming` does not go with `rl`"},
           {"reward_model: true\nz_loss: 0.1", "`z_loss` does not go with `reward_model`"},
           {"rl: kto\ntrain_on_inputs: true", "`train_on_inputs` does not go with `rl`"},
           {"rl: dpo\ndatasets: [{path: a, type: completion}]", "gives plain text"},
           {"rl: ppo\ntrl: {rewards: [{regex: a}]}\ndatasets: [{path: a, type: llama3.ultra}]",
            "`chat_template: llama3`"},
           {"datasets: [{path: a, type: chatml.intel}]", "`type: chatml.intel` is for alignment data"},
           {"datasets: [{path: a, field_chosen: b}]", "`field_chosen` is for alignment data"},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
  }
}

}  // namespace
}  // namespace drover::testing
