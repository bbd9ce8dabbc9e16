// The keys of preference training, reward models and rollouts.
#include <array>
#include "config/fields.h"
#include "config/keys.h"
#include "config/rewards.h"

namespace drover::config {
namespace {

Condition with_objective(std::string_view needs, const Draft& c, RlKind kind) {
  return used_by(needs, [&c, kind] { return c.rl == kind; });
}

Table sampling_keys(TrlConfig& t) {
  return {
      {"max_completion_length response_length", whole(t.max_completion_length, 1),
       "The maximum length of a completion, in tokens."},
      {"temperature", number(t.temperature, positive), "The sampling temperature. Unset: 1, but 0.7 for PPO."},
      {"top_k", unset_by(-1, whole(t.top_k, 0)), "Top-k sampling. 0 turns it off."},
      {"top_p", number(t.top_p, {.high = 1, .without_low = true}), "Top-p (nucleus) sampling."},
      {"min_p", written_if(number(t.min_p, zero_to_one), [&] { return t.min_p > 0; }),
       "Never sample a token that is less likely than this share of the likeliest."},
      {"rollout_batch_size", whole(t.rollout_batch_size, 1),
       "The generation batch size per rank. Unset: chosen to fit in memory."},
      {"merge_lora", toggle(t.merge_lora),
       "Generate with a copy of the weights that has LoRA merged in, which is faster. `auto`: if the copy fits."},
      {"log_completions", truth(t.log_completions), "Write all of a step's completions to `completions.jsonl`."},
      {"num_completions_to_print", whole(t.num_completions_to_print, 0),
       "How many completions are written without `log_completions`."},
  };
}

Table reward_learning_keys(Draft& c) {
  TrlConfig& t = c.trl;
  return {
      {"rewards", reward_list(t.rewards),
       "What scores the completions. It is required, unless there are `reward_funcs` or an environment gives rewards."},
      {"reward_funcs", read_only(text_list(c.reward_funcs)),
       "Python functions with TRL's signature, as `module.function`. Each is added to `rewards`."},
      {"reward_weights", read_only(number_list(c.reward_weights)), "A weight for each of `reward_funcs`. Unset: 1."},
      {"num_generations", whole(t.num_generations, 1),
       "Completions per prompt. Unset: 8 for GRPO, which needs 2 or more, and 1 for PPO."},
      {"epsilon cliprange", number(t.epsilon, positive), "The probability ratio is clipped this far below 1."},
      {"epsilon_high", number(t.epsilon_high, positive),
       "The probability ratio is clipped this far above 1. Unset: `epsilon`."},
      {"num_iterations num_ppo_epochs", whole(t.num_iterations, 1),
       "Passes over each rollout. Unset: 1 for GRPO, 4 for PPO."},
  };
}

Table grpo_keys(TrlConfig& t) {
  const auto uses_tools = [&t] { return t.uses_tools(); };
  return {
      {"scale_rewards", choice(t.scale_rewards, {"group true", "batch", "none false"}),
       "Which standard deviation the advantages are divided by."},
      {"loss_type",
       choice(t.loss_type, {"dapo", "grpo", "bnpo", "dr_grpo"},
              {"cispo sapo *", "Use `dapo`, `grpo`, `bnpo` or `dr_grpo`"}),
       "How the per-token losses are averaged, as in TRL."},
      {"mask_truncated_completions", truth(t.mask_truncated_completions),
       "Leave completions that reach `max_completion_length` out of the loss."},
      {"use_bias_correction_kl", truth(t.use_bias_correction_kl), "Multiply the KL term by the probability ratio."},
      {"importance_sampling_level",
       written_if(choice(t.importance_sampling_level, {"token", "sequence"}),
                  [&] { return t.importance_sampling_level != RatioLevel::token; }),
       "`sequence` is GSPO: a completion has one probability ratio, the geometric mean of its tokens'."},
      {"tools", text_list(t.tools), "Python functions that the model may call, as `module.function`."},
      {"environment_factory", one_or_by_name(t.environment_factory, [](std::string& path) { return text(path); }),
       "A Python class whose methods the model may call, as `module.Class`. Each completion has its own instance. In "
       "a mapping, a record's `environment` field chooses the class."},
      {"max_tool_calling_iterations", whole(t.max_tool_calling_iterations, 0),
       "How many times a completion may call tools. Unset: no limit."},
      {"tool_timeout", written_if(timeout(t.tool_timeout), uses_tools), "How long a tool call may take."},
      {"tool_folder", text(t.tool_folder),
       "Where the modules of tools and environments are looked for, after the working folder. Unset: beside the "
       "config."},
  };
}

Table ppo_keys(TrlConfig& t) {
  return {
      {"num_mini_batches", whole(t.num_mini_batches, 1), "Optimizer updates per pass over a rollout."},
      {"cliprange_value", number(t.cliprange_value, positive), "The clip range of the value function."},
      {"vf_coef", number(t.vf_coef, not_negative), "The weight of the value loss."},
      {"gamma", number(t.gamma, zero_to_one), "The discount factor."},
      {"lam", number(t.lam, zero_to_one), "The lambda of generalised advantage estimation."},
      {"whiten_rewards", truth(t.whiten_rewards), "Scale the rewards to a variance of 1."},
      {"kl_estimator", choice(t.kl_estimator, {"k1", "k3"}), "How the KL penalty is estimated."},
      {"missing_eos_penalty", number(t.missing_eos_penalty, not_negative),
       "Subtracted from the score of a completion that does not end with a stop token."},
      {"value_model", text(t.value_model),
       "The value model's folder or Hub id. Unset: the first reward model, or else the policy with a new head."},
      {"value_learning_rate", number(t.value_learning_rate, not_negative),
       "The value model's peak learning rate. Unset: `learning_rate`."},
      {"ptx_datasets", dataset_list(t.ptx_datasets), "Text whose language-model loss is mixed into the policy's loss."},
      {"ptx_coef", number(t.ptx_coef, zero_to_below_one), "The share of the `ptx_datasets` loss in the total."},
      {"ptx_batch_size", whole(t.ptx_batch_size, 1),
       "Sequences of `ptx_datasets` per update. Unset: the minibatch size."},
  };
}

Table trl_keys(Draft& c) {
  Table table = {
      {"beta kl_coef", number(c.trl.beta, not_negative),
       "The beta of a preference loss, or the KL weight of GRPO and PPO. Unset: 0.1, but 0 for GRPO and 0.05 for PPO.",
       used_by("`rl`", [&] { return c.rl != RlKind::none; })},
      {"disable_dropout", truth(c.trl.disable_dropout), "Turn dropout off. It is always off in GRPO and PPO.",
       used_by("a preference loss or `reward_model`",
               [&] { return c.data_kind() == DataKind::pairs || c.data_kind() == DataKind::labelled; })},
  };
  const auto add = [&](Table rows, const Condition& condition) {
    for (Key& key : rows) key.condition = condition;
    append(table, "", std::move(rows));
  };
  add(reward_learning_keys(c), used_by("`rl: grpo` or `ppo`", [&] { return c.has_rewards(); }));
  add(sampling_keys(c.trl), used_by("`rl: grpo` or `ppo`, or `kd_on_policy`", [&] { return c.has_rollouts(); }));
  add(grpo_keys(c.trl), with_objective("`rl: grpo`", c, RlKind::grpo));
  add(ppo_keys(c.trl), with_objective("`rl: ppo`", c, RlKind::ppo));
  append(table, "", unapplied_trl_keys());
  return table;
}

// The places of its keys are kept as `trl.KEY`.
Field trl_mapping(Draft& c) {
  const Table table = trl_keys(c);
  Field field = nested_mapping(table);
  field.read = [&c, table](const Value& value, Findings& findings) {
    if (parse_truth(value.text) == false) return;
    for (const auto& [name, member] : read_mapping(table, read_as_mapping(value, findings), findings)) {
      c.places["trl." + name] = member.place;
    }
  };
  return field;
}

Field dpo_losses(std::vector<DpoLoss>& losses) {
  const auto one = [](DpoLoss& loss) {
    return choice(loss, {"sigmoid", "hinge", "ipo", "exo_pair", "nca_pair", "robust", "bco_pair", "sppo_hard", "aot",
                         "aot_unpaired", "apo_zero", "apo_down", "discopop", "sft", "sigmoid_norm", "udpo"});
  };
  const auto read = [&losses, one](const Value& value, Findings& findings) {
    for (const Value& item : read_as_list(value, findings)) one(losses.emplace_back()).read(item, findings);
  };
  const auto write = [&losses, one] {
    Value list{Value::Kind::list};
    for (DpoLoss& loss : losses) list.items.push_back(one(loss).write());
    return list;
  };
  DpoLoss any{};
  return {"list of " + one(any).type, read, write};
}

}  // namespace

Table alignment_keys(Draft& c) {
  const Condition with_kto = with_objective("`rl: kto`", c, RlKind::kto);
  const Condition with_simpo = with_objective("`rl: simpo`", c, RlKind::simpo);
  const Condition with_reward_model = used_by("`reward_model`", [&] { return c.reward_model; });
  const Condition with_dpo = used_by("`rl: dpo` or `ipo`", [&] { return c.rl == RlKind::dpo || c.rl == RlKind::ipo; });
  const auto has_other_losses = [&] {
    return c.dpo_loss_weights != std::vector{1.0} ||
           !(c.has_dpo_loss(DpoLoss::sigmoid) || c.has_dpo_loss(DpoLoss::ipo));
  };
  const Field objective = choice(c.rl, {"none false", "dpo", "ipo", "simpo", "orpo", "kto", "grpo", "ppo"},
                                 {"gdpo ebft cpo *", "Use `dpo`, `ipo`, `simpo`, `orpo`, `kto`, `grpo` or `ppo`"});
  return {
      {"rl", written_if(objective, [&] { return c.rl != RlKind::none; }),
       "The preference or RL objective. Unset: SFT."},
      {"rl_beta", read_only(number(c.rl_beta, not_negative)), "Sets `trl.beta`.",
       used_by("`rl`", [&] { return c.rl != RlKind::none; })},
      {"orpo_alpha", read_only(number(c.orpo_alpha, not_negative)), "Sets `trl.beta`, the weight of the odds ratio.",
       with_objective("`rl: orpo`", c, RlKind::orpo)},
      {"dpo_loss_type", written_if(dpo_losses(c.dpo_loss_type), has_other_losses),
       "TRL's losses, which are added up. Unset: `sigmoid`. `ipo` alone means `rl: ipo`.", with_dpo},
      {"dpo_loss_weights", written_if(number_list(c.dpo_loss_weights), has_other_losses),
       "A weight for each of `dpo_loss_type`. Unset: 1.", with_dpo},
      {"rpo_alpha", written_if(number(c.rpo_alpha, not_negative), [&] { return c.rpo_alpha > 0; }),
       "The weight of the SFT loss on the chosen reply.", with_dpo},
      {"dpo_label_smoothing", number(c.dpo_label_smoothing, {.high = 0.5, .without_high = true}),
       "The fraction of pairs assumed to be mislabelled. With `sigmoid`, that is conservative DPO.",
       used_by("`rl: dpo` with `sigmoid`, `exo_pair`, `robust`, `udpo` or an `aot` loss",
               [&] {
                 using enum DpoLoss;
                 return c.rl == RlKind::dpo &&
                        (c.dpo_loss_type.empty() ||
                         std::ranges::any_of(std::array{sigmoid, exo_pair, robust, udpo, aot, aot_unpaired},
                                             [&](DpoLoss loss) { return c.has_dpo_loss(loss); }));
               })},
      {"simpo_gamma", number(c.simpo_gamma, not_negative),
       "The target margin between the chosen and the rejected reply.", with_simpo},
      {"cpo_alpha", number(c.cpo_alpha, not_negative), "The weight of the SFT loss on the chosen reply.", with_simpo},
      {"kto_desirable_weight", number(c.kto_desirable_weight, not_negative), "The weight of desirable samples.",
       with_kto},
      {"kto_undesirable_weight", number(c.kto_undesirable_weight, not_negative), "The weight of undesirable samples.",
       with_kto},
      {"reward_model", written_if(truth(c.reward_model), [&] { return c.reward_model; }),
       "Train a reward model on preference pairs."},
      {"process_reward_model", written_if(truth(c.process_reward_model), [&] { return c.process_reward_model; }),
       "Train a process reward model, which labels each step of a solution as right or wrong."},
      {"num_labels", read_only(whole(c.num_labels, 1)), "1 for a reward model, and 2 for a process reward model.",
       used_by("`reward_model` or `process_reward_model`", [&] { return c.scores_text(); })},
      {"center_rewards_coefficient", number(c.center_rewards_coefficient, not_negative),
       "The weight of the squared sum of a pair's scores, which centres the rewards on 0.", with_reward_model},
      {"trl", trl_mapping(c), "Settings of the objective, with TRL's names."},
  };
}

}  // namespace drover::config
