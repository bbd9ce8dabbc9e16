// The keys that are applied: one row for each, by area.
#include "config/keys.h"

#include "config/fields.h"
#include "config/rewards.h"
#include "config/rollout_batch.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

Table special_token_keys(SpecialTokens& tokens) {
  const auto named = [&](const char* name, std::string_view meaning) {
    return Key{name, text_in_map(tokens.named, name), meaning};
  };
  return {
      named("bos_token", "The BOS token."),
      named("eos_token", "The EOS token."),
      named("pad_token", "The padding token, for other tools. Drover does not pad."),
      named("unk_token", "The unknown token."),
      {"additional_special_tokens", text_list(tokens.additional), "Other special tokens."},
  };
}

Table model_keys(Draft& c) {
  return {
      {"base_model", text(c.base_model), "A model's folder, or its id on the Hugging Face Hub. Required."},
      {"revision_of_model model_revision", text(c.revision_of_model), "The branch, tag or commit on the Hub."},
      {"tokenizer_config", text(c.tokenizer_config), "The tokenizer's folder or Hub id, if not the model's."},
      {"overrides_of_model_config model_config", free_mapping(c.overrides_of_model_config),
       "Values that replace those in the model's `config.json`."},
      {"reinit_weights", truth(c.reinit_weights), "Train from scratch. No weight files are needed."},
      {"special_tokens", nested_mapping(special_token_keys(c.special_tokens)),
       "Special tokens to set, and to add if they are new."},
      {"tokens", text_list(c.tokens), "Ordinary tokens to add."},
      {"resize_token_embeddings_to_32x", truth(c.resize_token_embeddings_to_32x),
       "Grow the embedding to the tokenizer's size, rounded up to a multiple of 32."},
      {"unfrozen_parameters", text_list(c.unfrozen_parameters),
       "Patterns of parameter names. If set, only the parameters that match are trained. With an adapter, only the "
       "layers that match are adapted."},
  };
}

// A batch size that the plan has yet to choose is read and written as `auto`.
Field batch_size(int64_t& variable, const bool& is_open) {
  Field field = whole(variable, 1);
  field.write = [&is_open, write = field.write] { return is_open ? text_value("auto") : write(); };
  field.leaves_unset = [](const Value& value) { return lower_case(value.text) == "auto"; };
  return field;
}

// A rollout that only more ranks make whole is left to follow from the other two keys, as it did.
Field global_batch(Draft& c) {
  Field field = whole(c.global_batch_size, 1);
  field.write = [&c, write = field.write] { return rollout_batch_problem(c) ? Value{} : write(); };
  return field;
}

Table batch_keys(Draft& c) {
  return {
      {"micro_batch_size", batch_size(c.micro_batch_size, c.micro_batch_is_open),
       "Sequences per forward and backward pass. With `global_batch_size`, leave it unset or `auto` to have it chosen "
       "to fit in memory."},
      {"gradient_accumulation_steps", batch_size(c.gradient_accumulation_steps, c.micro_batch_is_open),
       "Micro-batches per optimizer step."},
      {"batch_size", read_only(whole(c.batch_size, 1)),
       "Axolotl's older way to set gradient accumulation: sequences per step on each data-parallel rank."},
      {"global_batch_size", global_batch(c),
       "Sequences per step, or completions per step for GRPO and PPO. Unset: `micro_batch_size` x "
       "`gradient_accumulation_steps` x data-parallel ranks. If set, it determines the accumulation, and results are "
       "the same on any number of ranks."},
      {"use_ray", read_only(truth(c.use_ray)),
       "Does not start Ray, but uses the global batch size that the run would have under Ray."},
      {"ray_num_workers", read_only(unset_by_false(whole(c.ray_num_workers, 1))),
       "The number of ranks used to compute `global_batch_size` if that is unset. Unset: 1.",
       used_by("`use_ray`", [&] { return c.use_ray; })},
      {"num_epochs", number(c.num_epochs, positive), "The number of epochs."},
      {"max_steps", unset_by(-1, whole(c.max_steps, 1)), "The number of steps. Overrides `num_epochs`."},
      {"training_time", seconds(c.training_time),
       "A time limit, counted from each launch. When it is reached, the run saves a checkpoint and finishes as it "
       "would after its last step."},
  };
}

Table scheduler_option_keys(SchedulerOptions& options) {
  return {
      {"num_decay_steps", whole(options.num_decay_steps, 0),
       "The number of final steps over which the learning rate decays. Required."},
      {"decay_type", choice(options.decay_type, {"cosine", "linear", "1-sqrt"}), "The shape of the decay."},
      refused("num_stable_steps", "Remove it: the learning rate is constant between the warm-up and the decay"),
      refused("min_lr_ratio min_lr min_lr_rate", "Set the final learning rate in `learning_rate_end`", "0"),
      refused("warmup_type", "Remove it: the warm-up is linear", "linear"),
      refused("num_cycles", "Remove it: the decay is half a cosine wave", "0.5"),
  };
}

Field optimizer_choice(OptimizerKind& variable) {
  Field field =
      choice(variable,
             {"adamw adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused paged_adamw_32bit", "sgd", "muon",
              "adamw_8bit adamw_bnb_8bit adamw_torch_8bit paged_adamw_8bit ao_adamw_8bit adamw_torch_4bit "
              "ao_adamw_4bit"},
             {"*", "Use `adamw`, `adamw_8bit`, `muon` or `sgd`"});
  field.read = [read = field.read](const Value& value, Findings& findings) {
    read(value, findings);
    if (value.text.ends_with("4bit"))
      findings.note(value.place, shown(value.text) + " keeps its moments in 8 bits here");
  };
  return field;
}

Table optimizer_keys(Draft& c) {
  const Condition with_adamw{"`optimizer: adamw` or `muon`", [&] { return c.optimizer != OptimizerKind::sgd; }, true};
  const Condition with_muon{"`optimizer: muon`", [&] { return c.optimizer == OptimizerKind::muon; }, true};
  const Condition with_decay{"an `lr_scheduler` that decays", [&] {
                               return c.lr_scheduler != SchedulerKind::constant &&
                                      c.lr_scheduler != SchedulerKind::constant_with_warmup;
                             }};
  const Condition with_warmup{"an `lr_scheduler` other than `constant`",
                              [&] { return c.lr_scheduler != SchedulerKind::constant; }, true};
  Field warmup = share_or_count(number(c.warmup_length, not_negative));
  warmup.write = [&c, steps = whole(c.warmup_steps, 0).write, length = warmup.write] {
    return c.warmup_length ? length() : steps();  // The first is set only while the config is read.
  };
  return {
      {"optimizer", optimizer_choice(c.optimizer),
       "`adamw_torch`, `adamw_torch_fused`, `adamw_hf`, `adamw_apex_fused` and `paged_adamw_32bit` mean `adamw`. `sgd` "
       "has no momentum. `muon` updates the matrices of the blocks, and AdamW the rest. `adamw_8bit` keeps the moments "
       "of matrices in 8 bits; `adamw_bnb_8bit`, `adamw_torch_8bit`, `paged_adamw_8bit`, `ao_adamw_8bit` and the same "
       "names with `4bit` mean `adamw_8bit`."},
      {"learning_rate", number(c.learning_rate, not_negative), "The peak learning rate. Required for training."},
      {"learning_rate_end eta_min", number(c.learning_rate_end, not_negative),
       "The learning rate that the schedule decays to.", with_decay},
      {"cosine_min_lr_ratio",
       read_only(number(c.cosine_min_lr_ratio, zero_to_one)),
       "Sets `learning_rate_end` as a fraction of `learning_rate`.",
       {"`lr_scheduler: cosine`", [&] { return c.lr_scheduler == SchedulerKind::cosine; }}},
      {"lr_scheduler",
       choice(c.lr_scheduler, {"cosine", "linear", "constant", "constant_with_warmup", "warmup_stable_decay"},
              {"*", "Use `cosine`, `linear`, `constant`, `constant_with_warmup` or `warmup_stable_decay`"}),
       "The learning rate schedule, as in `transformers`."},
      {"lr_scheduler_kwargs",
       nested_mapping(scheduler_option_keys(c.lr_scheduler_kwargs)),
       "The schedule's options.",
       {"`lr_scheduler: warmup_stable_decay`", [&] { return c.lr_scheduler == SchedulerKind::warmup_stable_decay; }}},
      {"warmup_steps", warmup,
       "Warm-up steps, over which the learning rate rises from 0. Below 1, a fraction of all steps. Unset: no warm-up.",
       with_warmup},
      {"warmup_ratio", number(c.warmup_ratio, zero_to_one), "The warm-up as a fraction of all steps.", with_warmup},
      {"weight_decay", number(c.weight_decay, not_negative), "Weight decay. Biases and norm weights are excluded."},
      {"adam_beta1", number(c.adam_beta1, zero_to_below_one), "The decay of the first moment.", with_adamw},
      {"adam_beta2", number(c.adam_beta2, zero_to_below_one), "The decay of the second moment.", with_adamw},
      {"adam_epsilon adam_eps", number(c.adam_epsilon, positive), "Added to the square root of the second moment.",
       with_adamw},
      {"embedding_lr", number(c.embedding_lr, not_negative),
       "The peak learning rate of the token embedding and the LM head, and of adapters on them. Unset: "
       "`learning_rate`."},
      {"embedding_lr_scale", number(c.embedding_lr_scale, not_negative), "The same, as a multiple of `learning_rate`."},
      {"muon_learning_rate", number(c.muon_learning_rate, not_negative),
       "Muon's peak learning rate, which follows the same schedule. Unset: `learning_rate`.", with_muon},
      {"muon_momentum", number(c.muon_momentum, zero_to_below_one), "Nesterov's.", with_muon},
      {"muon_scale", choice(c.muon_scale, {"spectral", "unit_rms", "match_adamw"}),
       "`spectral` multiplies an update by sqrt(max(1, rows / columns)), and `match_adamw`, as Axolotl does, by 0.2 x "
       "sqrt(max(rows, columns)). `unit_rms` brings it to a root mean square of 1.",
       with_muon},
      {"max_grad_norm", number(c.max_grad_norm, not_negative), "The gradient is clipped to this norm. 0 is off."},
  };
}

Table loss_keys(Draft& c) {
  return {
      {"label_smoothing_factor", number(c.label_smoothing_factor, zero_to_one),
       "Label smoothing: the fraction of each target's probability that is spread over the vocabulary."},
      {"z_loss", number(c.z_loss, not_negative), "Adds this times the squared log-sum-exp for each trained token."},
      {"router_aux_loss_coef", number(c.router_aux_loss_coef, not_negative),
       "The weight of the MoE load-balancing loss. Unset: the model's own, if its `output_router_logits` is on."},
      {"expert_capacity_factor", number(c.expert_capacity_factor, positive),
       "An expert takes at most this times its even share of a sequence's tokens, and drops the later ones. Unset: no "
       "limit."},
      {"loss_weighting", choice(c.loss_weighting, {"token", "turn"}),
       "What a step's loss is averaged over: trained tokens, or contiguous spans of them."},
      {"loss_watchdog_threshold", number(c.loss_watchdog_threshold, positive),
       "If the loss stays above this, the run saves and exits with an error."},
      {"loss_watchdog_patience",
       whole(c.loss_watchdog_patience, 1),
       "How many consecutive steps the loss must stay above `loss_watchdog_threshold`.",
       {"`loss_watchdog_threshold`", [&] { return c.loss_watchdog_threshold.has_value(); }, true}},
  };
}

Table precision_keys(Draft& c) {
  return {
      {"device",
       choice(
           c.device, {"auto", "cpu", "cuda", "rocm"},
           {"cuda* rocm* tpu* mps gpu xpu", "Use `cpu`, `cuda` or `rocm`, and choose GPUs with CUDA_VISIBLE_DEVICES"}),
       "`auto` gives each rank a GPU if there are any."},
      {"bf16 bfloat16", choice(c.bf16, {"auto", "true 1", "false 0"}),
       "Compute in bf16 over fp32 master weights. `auto` does so on a device with bf16 instructions. `false` is fp32 "
       "throughout."},
      {"fp16 float16", truth(c.fp16), "Compute in fp16 over fp32 master weights, with dynamic loss scaling."},
      {"fp8", truth(c.fp8), "Run the blocks' matmuls in fp8, with a scale for each operand. A CPU emulates it."},
      {"tf32", choice(c.tf32, {"auto", "true 1", "false 0"}),
       "Allow TF32 for fp32 matmuls on a GPU. `auto` does so if the GPU supports it."},
      {"threads", whole(c.threads, 1), "CPU threads per rank. Unset: the cores, divided among the ranks."},
      {"fused_kernels", truth(c.fused_kernels),
       "`false` runs the reference (ATen) kernel of each operation instead of the fused one."},
  };
}

// Axolotl's `offload` and its kin also move the blocks' inputs to the lower tier.
Field recompute_choice(Draft& c) {
  const auto set = [&c](size_t index) {
    c.checkpointing_offloads = index == 3;
    c.gradient_checkpointing = c.checkpointing_offloads ? Toggle::on : static_cast<Toggle>(index);
  };
  return choice_by_index({"auto", "true 1", "false 0", "offload offload_disk unsloth"}, {}, set,
                         [&c] { return static_cast<size_t>(c.gradient_checkpointing); });
}

Table memory_keys(Draft& c) {
  return {
      {"memory_limit", bytes(c.memory_limit), "The most memory that a rank may use. Unset: the free memory."},
      {"gradient_checkpointing", recompute_choice(c),
       "Recompute activations in the backward pass: for all blocks, or with `auto` for as many as needed to fit. "
       "`offload` also sets `activation_offloading`."},
      {"activation_offloading", choice(c.activation_offloading, {"auto", "true 1 legacy disk", "false 0"}),
       "Offload the activations that are saved for the backward pass."},
      {"offload_optimizer", toggle(c.offload_optimizer), "Offload the optimizer's state and master weights."},
      {"offload_params", toggle(c.offload_params), "Offload the weights and their gradients."},
      {"offload_dir", text(c.offload_dir),
       "The folder that a CPU run offloads to. A GPU run offloads to host memory. Unset: `output_dir`."},
  };
}

Field checkpoint_to_resume(std::optional<std::string>& variable) {
  Field field = text(variable);
  field.read = [&variable, read = field.read](const Value& value, Findings& findings) {
    const std::optional<bool> truth = parse_truth(value.text);
    if (!truth) read(value, findings);
    if (truth == true) variable = newest_checkpoint;
  };
  return field;
}

Table saving_keys(Draft& c) {
  return {
      {"output_dir", text(c.output_dir), "Where the model or adapter, the metrics and the resolved settings go."},
      {"save_dtype", choice(c.save_dtype, {"base auto", "float32 fp32", "float16 fp16", "bfloat16 bf16"}),
       "The dtype of the saved weights. `base` is the base model's."},
      {"save_strategy", choice(c.save_strategy, {"auto", "no", "steps", "epoch", "best"}),
       "When checkpoints are written. `auto` follows `save_steps` or `saves_per_epoch`, and without them keeps one "
       "from the last half hour until the run ends. `best` saves at each new lowest evaluation loss. A run that is "
       "stopped saves even with `no`."},
      {"save_steps", unset_by(0, share_or_count(number(c.save_steps, positive))),
       "Steps between checkpoints. Below 1, a fraction of all steps."},
      {"saves_per_epoch", unset_by(0, whole(c.saves_per_epoch, 1)), "Checkpoints per epoch."},
      {"save_first_step", truth(c.save_first_step), "Also write a checkpoint after step 1."},
      {"save_total_limit", unset_by(0, whole(c.save_total_limit, 1)),
       "The maximum number of checkpoints to keep. Unset: all."},
      {"resume_from_checkpoint", checkpoint_to_resume(c.resume_from_checkpoint),
       "The checkpoint to resume from, or `true` for the newest in `output_dir`."},
      {"auto_resume_from_checkpoints", truth(c.auto_resume_from_checkpoints),
       "Resume from the newest intact checkpoint in `output_dir`, if there is one."},
      {"mended_data_files",
       text_list(c.mended_data_files),
       "Streamed files that may have changed since the checkpoint, because a bad record in them was fixed or removed.",
       {"`pretraining_dataset` or `streaming`", [&] { return c.streams(); }}},
      {"hub_model_id", text(c.hub_model_id), "The Hub repository that the export is uploaded to, with a model card."},
      {"hub_private_repo",
       truth(c.hub_private_repo),
       "Whether that repository is private, if it is new.",
       {"`hub_model_id`", [&] { return c.hub_model_id.has_value(); }, true}},
  };
}

Table watching_keys(Draft& c, const Condition& with_evaluation_data) {
  const Condition with_wandb{
      "`wandb_project`", [&] { return c.wandb_project || c.use_wandb == true || c.wandb_mode == "disabled"; }, true};
  Field strategy = choice(c.eval_strategy, {"no", "steps", "epoch"});
  strategy.write = [&] { return c.evaluate_in_training ? Value{} : text_value("no"); };
  return {
      {"logging_steps", whole(c.logging_steps, 1), "Log metrics every this many steps."},
      {"eval_strategy evaluation_strategy", strategy,
       "`no` turns off evaluation during training, `epoch` is `evals_per_epoch: 1`, and `steps` makes `eval_steps` "
       "default to `logging_steps`."},
      {"eval_steps", unset_by(0, share_or_count(number(c.eval_steps, positive))),
       "Steps between evaluations. Below 1, a fraction of all steps.", with_evaluation_data},
      {"evals_per_epoch", unset_by(0, whole(c.evals_per_epoch, 1)), "Evaluations per epoch.", with_evaluation_data},
      {"eval_on_start", truth(c.eval_on_start), "Evaluate before the first step.", with_evaluation_data},
      {"max_eval_tokens", whole(c.max_eval_tokens, 1), "The maximum number of tokens per evaluation.",
       with_evaluation_data},
      {"do_causal_lm_eval", written_if(truth(c.do_causal_lm_eval), [&] { return c.do_causal_lm_eval; }),
       "Also report `eval_causal_lm_metrics`.", with_evaluation_data},
      {"eval_causal_lm_metrics", unset_by_false(text_list(c.eval_causal_lm_metrics)),
       "Only `perplexity` is supported. It is computed over the trained tokens.",
       used_by("`do_causal_lm_eval`", [&] { return c.do_causal_lm_eval; })},
      {"target_eval_loss", unset_by(0, number(c.target_eval_loss, positive)),
       "Stop when the evaluation loss reaches this value.", with_evaluation_data},
      {"early_stopping_patience", unset_by(0, whole(c.early_stopping_patience, 1)),
       "Stop after this many consecutive evaluations without a new best.", with_evaluation_data},
      {"load_best_model_at_end", truth(c.load_best_model_at_end),
       "Keep a checkpoint of the step with the best evaluation, and export that one.", with_evaluation_data},
      {"use_tensorboard", truth(c.use_tensorboard),
       "Also write the metrics as TensorBoard events, in `output_dir`/runs."},
      {"wandb_project", text(c.wandb_project),
       "The Weights & Biases project that the metrics and settings are sent to."},
      {"use_wandb", read_only(truth(c.use_wandb)),
       "`false` sends nothing. `true` without a project uses the project `drover`."},
      {"wandb_entity", text(c.wandb_entity), "The project's team or user.", with_wandb},
      {"wandb_name", text(c.wandb_name), "The run's name in Weights & Biases.", with_wandb},
      {"wandb_run_id", text(c.wandb_run_id),
       "The Weights & Biases run to log to. Unset: a new one, or the same one when resuming.", with_wandb},
      {"wandb_mode", text(c.wandb_mode), "`online`, `offline` or `disabled`, as in `wandb.init`.", with_wandb},
      {"profile_step", unset_by(0, whole(c.profile_step, 1)),
       "Write a trace of this step, and a table of its time and memory."},
  };
}

}  // namespace

Table config_keys(Draft& draft) {
  const Condition with_evaluation_data{"`val_set_size` or `test_datasets`", [&] { return draft.has_evaluation_data(); },
                                       true};
  Table table;
  append(table, "Model", model_keys(draft));
  append(table, "Data", data_keys(draft));
  append(table, "Order", order_keys(draft, with_evaluation_data));
  append(table, "Images", image_keys(draft));
  append(table, "Batch", batch_keys(draft));
  append(table, "Optimizer", optimizer_keys(draft));
  append(table, "Loss", loss_keys(draft));
  append(table, "Techniques", technique_keys(draft));
  append(table, "Distillation", distillation_keys(draft));
  append(table, "Alignment", alignment_keys(draft));
  append(table, "Adapter", adapter_keys(draft));
  append(table, "Precision", precision_keys(draft));
  append(table, "Memory", memory_keys(draft));
  append(table, "Layout", layout_keys(draft));
  append(table, "Saving", saving_keys(draft));
  append(table, "Watching", watching_keys(draft, with_evaluation_data));
  append(table, "Watching", eval_metric_keys(draft, with_evaluation_data));
  append(table, "", unapplied_config_keys(draft, with_evaluation_data));
  return table;
}

}  // namespace drover::config
