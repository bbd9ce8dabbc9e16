// The rules across the keys of alignment, and between them and the rest.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/preference_types.h"
#include "config/resolve.h"
#include "config/rewards.h"
#include "config/rollout_batch.h"

namespace drover::config {
namespace {

void resolve_dpo_loss(Draft& c, Findings& findings) {
  using enum DpoLoss;
  if (c.rl != RlKind::dpo && c.rl != RlKind::ipo) return;
  std::vector<DpoLoss>& losses = c.dpo_loss_type;
  if (losses.empty()) losses = {c.rl == RlKind::ipo ? ipo : sigmoid};
  if (losses == std::vector{ipo}) {
    c.rl = RlKind::ipo;
  } else if (c.rl == RlKind::ipo) {
    refuse_both(c, "dpo_loss_type", "rl", "Remove it, or write `rl: dpo`", findings);
  }
  std::vector<double>& weights = c.dpo_loss_weights;
  if (weights.empty()) weights.resize(losses.size(), 1);
  if (weights.size() != losses.size()) {
    findings.refuse(
        c.place_of("dpo_loss_weights"),
        fmt::format("`dpo_loss_weights` has {} entries, and `dpo_loss_type` has {}", weights.size(), losses.size()),
        "Give one for each loss");
  }
  if (std::ranges::all_of(weights, std::logical_not()) && c.rpo_alpha == 0)
    findings.refuse(c.place_of("dpo_loss_weights"), "every loss has the weight 0", "Raise one");
  if (c.has_dpo_loss(exo_pair) && c.dpo_label_smoothing == 0)
    findings.refuse(c.place_of("dpo_loss_type"), "`exo_pair` is infinite without label smoothing",
                    "Set `dpo_label_smoothing: 1e-3`");
  if ((c.has_dpo_loss(aot) || c.has_dpo_loss(aot_unpaired)) && !c.trl.disable_dropout) {
    refuse_both(c, "trl.disable_dropout", "dpo_loss_type", "Remove it: AOT sorts scores from a pass without dropout",
                findings);
  }
}

// Of its spellings, a flag wins over the file; otherwise they must agree.
void resolve_beta(Draft& c, Findings& findings) {
  std::string_view source = "trl.beta";
  const auto is_flag = [&](std::string_view key) { return c.place_of(key).line == 0; };
  const auto take = [&](std::string_view key, std::optional<double> value) {
    if (!value) return;
    if (!c.trl.beta || (is_flag(key) && !is_flag(source))) {
      c.trl.beta = value;
      source = key;
    } else if (value != c.trl.beta && is_flag(key) == is_flag(source)) {
      refuse_both(c, key, source, "Keep one: they are the same setting", findings);
    }
  };
  take("rl_beta", c.rl_beta);
  if (c.rl == RlKind::orpo) take("orpo_alpha", c.orpo_alpha);
  if (!c.trl.beta) c.trl.beta = c.rl == RlKind::grpo ? 0 : c.rl == RlKind::ppo ? 0.05 : 0.1;
  if (c.trl.beta == 0 && !c.has_rollouts()) {
    findings.refuse(c.place_of(source), fmt::format("`{}` is 0, so no preference would be learnt", source),
                    "Set it above 0, such as 0.1");
  }
}

// They were noted as they were read.
void reset_unused_keys(Config& c) {
  const Config usual;
  if (c.rl != RlKind::dpo) c.dpo_label_smoothing = usual.dpo_label_smoothing;
  if (c.rl != RlKind::dpo && c.rl != RlKind::ipo) {
    c.rpo_alpha = usual.rpo_alpha;
    c.dpo_loss_type.clear();
  }
  if (!c.reward_model) c.center_rewards_coefficient = usual.center_rewards_coefficient;
  if (c.rl != RlKind::simpo) {
    c.simpo_gamma = usual.simpo_gamma;
    c.cpo_alpha = usual.cpo_alpha;
  }
  if (c.rl != RlKind::kto) {
    c.kto_desirable_weight = usual.kto_desirable_weight;
    c.kto_undesirable_weight = usual.kto_undesirable_weight;
  }
  const auto reset = [&](auto... fields) { ((c.trl.*fields = usual.trl.*fields), ...); };
  using T = TrlConfig;
  if (c.rl == RlKind::none) reset(&T::beta);
  if (c.has_rollouts() || c.data_kind() == DataKind::texts) reset(&T::disable_dropout);
  if (!c.has_rollouts()) c.trl = {.beta = c.trl.beta, .disable_dropout = c.trl.disable_dropout};
  if (!c.has_rewards()) reset(&T::rewards, &T::num_generations);
  if (c.rl != RlKind::grpo) {
    reset(&T::scale_rewards, &T::loss_type, &T::mask_truncated_completions, &T::use_bias_correction_kl,
          &T::importance_sampling_level, &T::tools, &T::environment_factory, &T::max_tool_calling_iterations);
  }
  if (c.rl != RlKind::ppo) {
    reset(&T::num_mini_batches, &T::cliprange_value, &T::vf_coef, &T::gamma, &T::lam, &T::whiten_rewards,
          &T::kl_estimator, &T::missing_eos_penalty, &T::value_model, &T::value_learning_rate, &T::ptx_datasets,
          &T::ptx_coef, &T::ptx_batch_size);
  }
}

void check_language_model_mix(Config& c, Findings& findings) {
  TrlConfig& trl = c.trl;
  if (trl.ptx_coef > 0 && !c.is_set("trl.ptx_datasets")) {
    findings.refuse(c.place_of("trl.ptx_coef"), "`trl.ptx_coef` has no text to train on",
                    "List it under `trl.ptx_datasets`");
  } else if (trl.ptx_coef == 0 && !trl.ptx_datasets.empty()) {
    findings.refuse(c.place_of("trl.ptx_datasets"), "`trl.ptx_datasets` has no share of the loss",
                    "Set `trl.ptx_coef` above 0, or remove the datasets");
  } else if (trl.ptx_datasets.empty() && trl.ptx_batch_size) {
    findings.note(c.place_of("trl.ptx_batch_size"), "`ptx_batch_size` has no effect without `ptx_datasets`");
    trl.ptx_batch_size.reset();
  }
}

void resolve_tools(Config& c, Findings& findings) {
  TrlConfig& trl = c.trl;
  for (const std::string& path : trl.tools) check_python_name(path, c.place_of("trl.tools"), findings);
  for (const auto& [name, path] : trl.environment_factory)
    check_python_name(path, c.place_of("trl.environment_factory"), findings);
  if (trl.uses_tools()) trl.tool_folder = python_folder(c, trl.tool_folder);
  for (const char* key : {"trl.max_tool_calling_iterations", "trl.tool_timeout", "trl.tool_folder"}) {
    if (c.rl == RlKind::grpo && !trl.uses_tools() && c.is_set(key))
      findings.note(c.place_of(key), fmt::format("`{}` has no effect without tools or an environment", key));
  }
}

void resolve_reward_learning(Draft& c, Findings& findings) {
  resolve_rewards(c, findings);
  resolve_tools(c, findings);
  TrlConfig& trl = c.trl;
  const bool is_grpo = c.rl == RlKind::grpo;
  trl.num_iterations = trl.num_iterations.value_or(is_grpo ? 1 : 4);
  trl.epsilon_high = trl.epsilon_high.value_or(trl.epsilon);
  if (trl.importance_sampling_level == RatioLevel::sequence && trl.num_iterations == 1) {
    findings.note(c.place_of("trl.importance_sampling_level"),
                  "`importance_sampling_level` has no effect while `num_iterations` is 1, since every ratio is then 1");
  }
  if (is_grpo && trl.num_generations < 2) {
    findings.refuse(c.place_of("trl.num_generations"),
                    "GRPO compares the completions of a prompt, but there is only one",
                    "Set `trl.num_generations` to 2 or more");
  }
  if (trl.rewards.empty() && trl.environment_factory.empty()) {
    findings.refuse(c.place_of("rl"), "nothing scores the completions",
                    "List rewards under `trl.rewards`, as in `- {regex: PATTERN}` or `- {model: FOLDER}`, or Python "
                    "functions under `trl.reward_funcs`");
  }
  check_language_model_mix(c, findings);
}

void resolve_rollouts(Draft& c, Findings& findings) {
  c.trl.num_generations = c.trl.num_generations.value_or(c.rl == RlKind::grpo ? 8 : 1);
  c.trl.temperature = c.trl.temperature.value_or(c.rl == RlKind::ppo ? 0.7 : 1);
  if (c.has_rewards()) resolve_reward_learning(c, findings);
  if (c.context_parallel_size > 1) {
    refuse_both(c, "context_parallel_size", c.has_rewards() ? "rl" : "kd_on_policy",
                "Remove it: generation does not split a sequence among ranks", findings);
  }
  const char* const cause = c.rl == RlKind::grpo ? "rl: grpo" : c.rl == RlKind::ppo ? "rl: ppo" : "kd_on_policy";
  if (c.sample_packing) note_overridden(c, "sample_packing", cause, findings);
  if (c.eval_sample_packing == true) note_overridden(c, "eval_sample_packing", cause, findings);
  c.sample_packing = false;
  c.eval_sample_packing.reset();
  // An unwritten batch is scaled to the ranks later.
  const std::optional<InputError> problem = rollout_batch_problem(c);
  if (problem && c.is_set("global_batch_size")) findings.errors.push_back(*problem);
}

std::string_view objective_key(const Config& c) {
  return c.process_reward_model                    ? "process_reward_model"
         : c.reward_model                          ? "reward_model"
         : c.rl == RlKind::none && c.teacher_model ? "kd_on_policy"
                                                   : "rl";
}

void check_reward_labels(const Draft& c, Findings& findings) {
  if (c.process_reward_model && c.data_kind() != DataKind::texts)
    refuse_both(c, "process_reward_model", c.reward_model ? "reward_model" : "rl", "Keep one objective", findings);
  if (const int64_t labels = c.process_reward_model ? 2 : 1;
      c.scores_text() && c.num_labels.value_or(labels) != labels) {
    findings.refuse(c.place_of("num_labels"),
                    fmt::format("`num_labels: {}` is not supported with `{}`", *c.num_labels, objective_key(c)),
                    fmt::format("Write {}", labels));
  }
  for (const auto* list : {&c.datasets, &c.pretraining_dataset, &c.test_datasets, &c.trl.ptx_datasets}) {
    for (const DatasetConfig& dataset : *list) {
      if (c.process_reward_model == (dataset.type == DatasetType::stepwise_supervised)) continue;
      findings.refuse(dataset.place, "`type: stepwise_supervised` and `process_reward_model` need each other",
                      "Set both, or neither");
    }
  }
}

void refuse_language_model_keys(const Config& c, Findings& findings) {
  const auto refuse = [&](bool is_asked, std::string_view key, std::string_view remedy) {
    if (is_asked) refuse_both(c, key, objective_key(c), remedy, findings);
  };
  constexpr std::string_view removal = "Remove it: it applies only to SFT and pretraining";
  refuse(!c.pretraining_dataset.empty(), "pretraining_dataset", "List the data under `datasets`");
  refuse(c.streaming, "streaming", "Remove it: alignment data is tokenized once and cached");
  refuse(c.use_pose, "use_pose", removal);
  refuse(c.label_smoothing_factor > 0, "label_smoothing_factor", "Remove it; DPO has `dpo_label_smoothing`");
  refuse(c.z_loss > 0, "z_loss", removal);
  refuse(c.qat.is_on(), "qat", removal);
  refuse(c.lisa_n_layers.has_value(), "lisa_n_layers", removal);
  refuse(c.use_eaft, "use_eaft", removal);
  refuse(c.neftune_noise_alpha > 0, "neftune_noise_alpha", removal);
  refuse(c.do_causal_lm_eval && c.has_evaluation_data(), "do_causal_lm_eval", removal);
  refuse(c.loss_weighting == LossWeighting::turn, "loss_weighting", removal);
  refuse(c.train_on_inputs, "train_on_inputs", removal);
}

// A key of a dataset that only some objectives read.
struct DatasetKey {
  std::string_view name;
  bool is_set;
  bool is_used;
};

auto alignment_keys_of(const DatasetConfig& d, DataKind kind) {
  const CustomPrompt& custom = d.custom;
  const bool has_label = kind == DataKind::labelled;
  const bool has_sides = has_label || kind == DataKind::pairs;
  return std::to_array<DatasetKey>({
      {"field_prompt", d.field_prompt || custom.field_prompt, true},
      {"prompt_format", custom.prompt_format.has_value(), true},
      {"field_chosen", d.field_chosen || custom.field_chosen, has_sides},
      {"field_rejected", d.field_rejected || custom.field_rejected, has_sides},
      {"chosen_format", custom.chosen_format.has_value(), has_sides},
      {"rejected_format", custom.rejected_format.has_value(), has_sides},
      {"field_completion", d.field_completion || custom.field_completion, has_label},
      {"field_label", d.field_label || custom.field_label, has_label},
      {"completion_format", custom.completion_format.has_value(), has_label},
  });
}

void check_text_dataset(const DatasetConfig& dataset, std::string_view remedy, Findings& findings) {
  const auto refuse = [&](std::string_view what) {
    findings.refuse(dataset.place, fmt::format("`{}` is for alignment data, and this dataset is trained as text", what),
                    remedy);
  };
  if (dataset.type == DatasetType::named_preferences) return refuse("type: " + dataset.type_name);
  const bool names_prompts = dataset.type == DatasetType::automatic || dataset.type == DatasetType::chat_template;
  for (const DatasetKey& key : alignment_keys_of(dataset, DataKind::texts)) {
    if (key.is_set && !(names_prompts && (key.name == "field_prompt" || key.name == "field_completion")))
      refuse(key.name);
  }
  if (dataset.field_messages && (dataset.field_prompt || dataset.field_completion)) {
    findings.refuse(
        dataset.place,
        "`field_messages` names a whole conversation, so it conflicts with `field_prompt` or `field_completion`",
        "Keep one or the other");
  }
}

void check_alignment_dataset(const DatasetConfig& dataset, DataKind kind, Findings& findings) {
  if (const TurnMarkup* markup = markup_of(dataset.type_name); markup != nullptr && kind == DataKind::prompts) {
    findings.refuse(dataset.place, fmt::format("`type: {}` does not say where a completion stops", dataset.type_name),
                    fmt::format("Use `type: chat_template` with `chat_template: {}`", markup->name));
  }
  constexpr std::array text_types = {DatasetType::completion, DatasetType::input_output, DatasetType::pretrain,
                                     DatasetType::tokens};
  if (std::ranges::count(text_types, dataset.type) > 0) {
    findings.refuse(dataset.place,
                    "the dataset's `type` gives plain text, which is not split into a prompt and a reply",
                    "Remove `type` to let the fields decide, or use `chat_template`");
  }
  const CustomPrompt& custom = dataset.custom;
  if (dataset.field_prompt && dataset.field_messages) {
    findings.refuse(dataset.place, "`field_prompt` and `field_messages` both name the prompt", "Keep one of them");
  }
  if (custom.prompt_format && (custom.format || custom.no_input_format)) {
    findings.refuse(dataset.place, "`prompt_format` and `format` both write the prompt", "Keep one of them");
  }
  const auto note_if = [&](bool is_idle, std::string_view key) {
    if (is_idle) findings.note(dataset.place, fmt::format("`{}` has no effect with this objective", key));
  };
  for (const DatasetKey& key : alignment_keys_of(dataset, kind)) note_if(key.is_set && !key.is_used, key.name);
  const DatasetConfig usual;
  note_if(dataset.field != usual.field, "field");
  note_if(dataset.append_eos != usual.append_eos, "append_eos");
  note_if(dataset.roles_to_train != usual.roles_to_train, "roles_to_train");
  note_if(dataset.train_on_eos != usual.train_on_eos, "train_on_eos");
  note_if(dataset.message_field_training != usual.message_field_training, "message_field_training");
  note_if(custom.field_output != usual.custom.field_output, "field_output");
}

void check_datasets(const Config& c, Findings& findings) {
  for (const auto* list : {&c.datasets, &c.pretraining_dataset, &c.test_datasets}) {
    for (const DatasetConfig& dataset : *list) {
      if (c.data_kind() == DataKind::texts) {
        check_text_dataset(dataset, "Set `rl` or `reward_model`, or remove it", findings);
      } else {
        check_alignment_dataset(dataset, c.data_kind(), findings);
      }
    }
  }
  for (const DatasetConfig& dataset : c.trl.ptx_datasets) {
    check_text_dataset(dataset, "Remove it", findings);
    if (dataset.type != DatasetType::tokens) continue;
    findings.refuse(dataset.place, "`trl.ptx_datasets` cannot be token shards", "List the text that they were made of");
  }
}

}  // namespace

void resolve_alignment(Draft& c, Findings& findings) {
  if (c.rl != RlKind::none && c.reward_model) {
    refuse_both(c, "reward_model", "rl", "Train the reward model in a run of its own, and list it under `trl.rewards`",
                findings);
  }
  resolve_dpo_loss(c, findings);
  reset_unused_keys(c);
  check_reward_labels(c, findings);
  check_datasets(c, findings);
  if (c.rl != RlKind::none) resolve_beta(c, findings);
  if (c.has_rollouts()) resolve_rollouts(c, findings);
  if (c.data_kind() == DataKind::texts && !c.process_reward_model) return;
  refuse_language_model_keys(c, findings);
  if (c.trl.disable_dropout && c.lora_dropout > 0 && !c.process_reward_model) {
    findings.note(c.place_of("lora_dropout"),
                  c.has_rollouts() ? "`lora_dropout` has no effect: rollouts never have dropout"
                                   : "`lora_dropout` has no effect without `trl.disable_dropout: false`");
  }
}

}  // namespace drover::config
