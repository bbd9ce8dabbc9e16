// The keys that are applied: one row for each, by area.
#include "config/keys.h"

#include "config/fields.h"
#include "config/rollout_batch.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

Field lora_targets(Config& config) {
  LoraTargets& targets = config.lora_target_modules;
  const Field list = text_list(targets.suffixes);
  const Field pattern = text(targets.pattern);
  const auto read = [list, pattern](const Value& value, Findings& findings) {
    (expanded(value, findings).kind == Value::Kind::list ? list : pattern).read(value, findings);
  };
  return {"list of text, or text", read,
          [&targets, list, pattern] { return (targets.pattern ? pattern : list).write(); }};
}

Table special_token_keys(SpecialTokens& tokens) {
  const auto named = [&](const char* name, std::string_view meaning) {
    return Key{name, text_in_map(tokens.named, name), meaning};
  };
  return {
      named("bos_token", "Starts a sequence."),
      named("eos_token", "Ends a sequence."),
      named("pad_token", "Pads a batch in other tools."),
      named("unk_token", "Stands for unknown text."),
      {"additional_special_tokens", text_list(tokens.additional), "Further special tokens."},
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
       "Give the embedding room for the tokenizer's size, rounded up to a multiple of 32."},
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
       "The rows in one forward and backward pass. Unset or `auto` beside `global_batch_size`, it is chosen to fit."},
      {"gradient_accumulation_steps", batch_size(c.gradient_accumulation_steps, c.micro_batch_is_open),
       "The micro-batches in a step."},
      {"batch_size", read_only(whole(c.batch_size, 1)),
       "Axolotl's older way to set the accumulation: the rows of each data-parallel rank in a step."},
      {"global_batch_size", global_batch(c),
       "The rows in a step; for GRPO and PPO, its completions. Unset: micro-batch times accumulation times the "
       "data-parallel ranks. Set, it decides the accumulation, and gives the same numbers on any number of ranks."},
      {"use_ray", read_only(truth(c.use_ray)), "Starts no Ray, but gives a step the rows that it would have there."},
      {"ray_num_workers", read_only(unset_by_false(whole(c.ray_num_workers, 1))),
       "The ranks that an unset `global_batch_size` is counted for. Unset: 1.",
       used_by("`use_ray`", [&] { return c.use_ray; })},
      {"num_epochs", number(c.num_epochs, positive), "Passes over the data."},
      {"max_steps", unset_by(-1, whole(c.max_steps, 1)), "The number of steps. Overrides `num_epochs`."},
      {"training_time", seconds(c.training_time),
       "After this long, counted from each launch, the run saves a checkpoint and ends as at its last step."},
  };
}

Table scheduler_option_keys(SchedulerOptions& options) {
  return {
      {"num_decay_steps", whole(options.num_decay_steps, 0), "The last steps, in which the rate decays. Required."},
      {"decay_type", choice(options.decay_type, {"cosine", "linear", "1-sqrt"}), "The shape of the decay."},
      refused("num_stable_steps", "Remove it: the rate is stable between the warm-up and the decay"),
      refused("min_lr_ratio min_lr min_lr_rate", "Set the final rate in `learning_rate_end`", "0"),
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
       "names with `4bit` mean it."},
      {"learning_rate", number(c.learning_rate, not_negative), "The peak rate. Training requires it."},
      {"learning_rate_end eta_min", number(c.learning_rate_end, not_negative), "The rate that the schedule decays to.",
       with_decay},
      {"cosine_min_lr_ratio",
       read_only(number(c.cosine_min_lr_ratio, zero_to_one)),
       "Sets `learning_rate_end` as a share of `learning_rate`.",
       {"`lr_scheduler: cosine`", [&] { return c.lr_scheduler == SchedulerKind::cosine; }}},
      {"lr_scheduler",
       choice(c.lr_scheduler, {"cosine", "linear", "constant", "constant_with_warmup", "warmup_stable_decay"},
              {"*", "Use `cosine`, `linear`, `constant`, `constant_with_warmup` or `warmup_stable_decay`"}),
       "How the rate changes, as in `transformers`."},
      {"lr_scheduler_kwargs",
       nested_mapping(scheduler_option_keys(c.lr_scheduler_kwargs)),
       "The schedule's options.",
       {"`lr_scheduler: warmup_stable_decay`", [&] { return c.lr_scheduler == SchedulerKind::warmup_stable_decay; }}},
      {"warmup_steps", warmup,
       "The steps in which the rate rises from 0; below 1, a share of all steps. Unset: no warm-up.", with_warmup},
      {"warmup_ratio", number(c.warmup_ratio, zero_to_one), "The warm-up as a share of all steps.", with_warmup},
      {"weight_decay", number(c.weight_decay, not_negative), "Biases and norms are not decayed."},
      {"adam_beta1", number(c.adam_beta1, zero_to_below_one), "The decay of the first moment.", with_adamw},
      {"adam_beta2", number(c.adam_beta2, zero_to_below_one), "The decay of the second moment.", with_adamw},
      {"adam_epsilon adam_eps", number(c.adam_epsilon, positive), "Added to the root of the second moment.",
       with_adamw},
      {"muon_learning_rate", number(c.muon_learning_rate, not_negative),
       "Muon's peak rate, which follows the same schedule. Unset: `learning_rate`.", with_muon},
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
       "The share of each target that is spread over the vocabulary."},
      {"z_loss", number(c.z_loss, not_negative), "Adds this times the squared log-sum-exp for each trained token."},
      {"router_aux_loss_coef", number(c.router_aux_loss_coef, not_negative),
       "The weight of the experts' balancing loss. Unset: the model's own, if its `output_router_logits` is on."},
      {"expert_capacity_factor", number(c.expert_capacity_factor, positive),
       "An expert takes at most this times its even share of a row, and drops the latest tokens. Unset: all."},
      {"loss_weighting", choice(c.loss_weighting, {"token", "turn"}),
       "What weighs the same in a step's loss: each trained token, or each unbroken span of them."},
      {"loss_watchdog_threshold", number(c.loss_watchdog_threshold, positive),
       "The run saves and fails when its loss stays above this."},
      {"loss_watchdog_patience",
       whole(c.loss_watchdog_patience, 1),
       "For how many steps in a row.",
       {"`loss_watchdog_threshold`", [&] { return c.loss_watchdog_threshold.has_value(); }, true}},
  };
}

Field adapter_choice(Draft& c) {
  const auto set = [&c](size_t index) {
    c.adapter = index == 0 ? AdapterKind::none : AdapterKind::lora;
    c.asks_for_qlora = index == 2;
  };
  return choice_by_index({"none false", "lora", "qlora"},
                         {"*", "Use `lora` or `qlora`, or remove the key to train all weights"}, set,
                         [&c] { return static_cast<size_t>(c.adapter); });
}

Table bitsandbytes_keys() {
  return {
      {"bnb_4bit_quant_type", one_of({"nf4"}, {"*", "Use `nf4`"}), "The codes of `load_in_4bit`."},
      {"bnb_4bit_use_double_quant", one_of({"true"}, {"*", "Remove it"}), "The scales are quantised too."},
      noted("bnb_4bit_compute_dtype", "`bf16` sets the compute type"),
      noted("bnb_4bit_quant_storage", "quantised weights are sharded as they are"),
      refused("llm_int8_*", "Remove it: only weights are quantised, and all frozen linear layers of the blocks"),
  };
}

// It has one value, so `is_set` tells all.
Field untying(const Draft& c) {
  Field field =
      one_of({"false"}, {"*", "Remove it, and name both matrices in `lora_modules_to_save`: they then stay tied"});
  field.write = [&c] { return c.is_set("peft_ensure_weight_tying") ? Value{Value::Kind::plain, "false"} : Value{}; };
  return field;
}

Table adapter_keys(Draft& c) {
  const Condition with_lora{"`adapter: lora`", [&] { return c.adapter != AdapterKind::none || c.lora_model_dir; },
                            true};
  const Condition with_adapter{with_lora.needs, with_lora.holds};
  return {
      {"adapter", adapter_choice(c), "`none` trains the model's own weights. `qlora` is `lora` with `load_in_4bit`."},
      {"load_in_4bit", truth(c.load_in_4bit), "Keep the frozen linear layers in NF4, with double quantisation.",
       with_adapter},
      {"load_in_8bit", truth(c.load_in_8bit), "Keep them in 8 bits, with a scale for each row.", with_adapter},
      {"bnb_config_kwargs", read_only(nested_mapping(bitsandbytes_keys())), "Only what Drover does anyway."},
      {"lora_r", whole(c.lora_r, 1), "The adapter's rank. Unset: 8.", with_lora},
      {"lora_alpha", number(c.lora_alpha, positive), "The adapter's output is scaled by this over the rank. Unset: 8.",
       with_lora},
      {"lora_dropout", number(c.lora_dropout, zero_to_below_one), "Dropout on the adapter's input. Unset: 0.",
       with_lora},
      {"lora_target_modules", lora_targets(c),
       "The layers to adapt. A list matches the ends of their names, one text is a regular expression, and "
       "`all-linear` sets `lora_target_linear`. Unset: the query and value layers, as in PEFT.",
       with_lora},
      {"lora_target_linear", truth(c.lora_target_linear), "Adapt every linear layer but the head.", with_lora},
      {"lora_modules_to_save", text_list(c.lora_modules_to_save), "Layers trained in full and saved with the adapter.",
       with_lora},
      {"peft_ensure_weight_tying", untying(c),
       "Unties an embedding and a head that are both in `lora_modules_to_save`, as Axolotl does. Unset: they stay "
       "tied.",
       with_lora},
      {"lora_model_dir", text(c.lora_model_dir),
       "An adapter to start from. It implies `adapter: lora`, and supplies the `lora_` keys that are unset."},
  };
}

Table precision_keys(Draft& c) {
  return {
      {"device",
       choice(
           c.device, {"auto", "cpu", "cuda", "rocm"},
           {"cuda* rocm* tpu* mps gpu xpu", "Use `cpu`, `cuda` or `rocm`, and choose GPUs with CUDA_VISIBLE_DEVICES"}),
       "`auto` gives each rank a GPU where there are any."},
      {"bf16 bfloat16", choice(c.bf16, {"auto", "true 1", "false 0"}),
       "Compute in bf16 over fp32 master weights. `auto` does so on a device with bf16 instructions. `false` is fp32 "
       "throughout."},
      {"fp16 float16", truth(c.fp16), "Compute in fp16 over fp32 master weights, with a loss scale that adapts."},
      {"fp8", truth(c.fp8), "Multiply the blocks' matrices in fp8, with a scale for each operand. A CPU emulates it."},
      {"tf32", choice(c.tf32, {"auto", "true 1", "false 0"}),
       "Let a GPU multiply fp32 matrices with 10 bits of mantissa. `auto` does so where it can."},
      {"threads", whole(c.threads, 1), "CPU threads of each rank. Unset: the cores, shared out among ranks."},
      {"fused_kernels", truth(c.fused_kernels), "`false` runs the plain ATen form of each operation."},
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
  const std::vector<std::string_view> toggle = {"auto", "true 1", "false 0"};
  return {
      {"memory_limit", bytes(c.memory_limit), "The most memory that a rank may use. Unset: what is free."},
      {"gradient_checkpointing", recompute_choice(c),
       "Recompute blocks in the backward pass: all, or on `auto` as many as needed. `offload` also sets "
       "`activation_offloading`."},
      {"activation_offloading", choice(c.activation_offloading, {"auto", "true 1 legacy disk", "false 0"}),
       "Offload what the forward pass keeps for the backward pass."},
      {"offload_optimizer", choice(c.offload_optimizer, toggle), "Offload the optimizer's state and master weights."},
      {"offload_params", choice(c.offload_params, toggle), "Offload the weights and their gradients."},
      {"offload_dir", text(c.offload_dir),
       "Where a CPU offloads to, since a GPU takes host memory. Unset: `output_dir`."},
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
       "The type of the saved weights. `base` is the base model's."},
      {"save_strategy", choice(c.save_strategy, {"auto", "no", "steps", "epoch", "best"}),
       "When checkpoints are written. `auto` follows `save_steps` or `saves_per_epoch`, and without them keeps one "
       "from the last half hour until the run ends. `best` is at each lowest evaluation loss. A run that is stopped "
       "saves even with `no`."},
      {"save_steps", unset_by(0, share_or_count(number(c.save_steps, positive))),
       "The steps between checkpoints; below 1, a share of all steps."},
      {"saves_per_epoch", unset_by(0, whole(c.saves_per_epoch, 1)), "Checkpoints in each epoch."},
      {"save_first_step", truth(c.save_first_step), "Also write a checkpoint after step 1."},
      {"save_total_limit", unset_by(0, whole(c.save_total_limit, 1)), "The most checkpoints to keep. Unset: all."},
      {"resume_from_checkpoint", checkpoint_to_resume(c.resume_from_checkpoint),
       "The checkpoint to go on from, or `true` for the newest in `output_dir`."},
      {"auto_resume_from_checkpoints", truth(c.auto_resume_from_checkpoints),
       "Go on from the newest whole checkpoint in `output_dir`, if there is one."},
      {"mended_data_files",
       text_list(c.mended_data_files),
       "Streamed files that may differ from the checkpoint's, since a bad record in them was mended or removed.",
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
      {"logging_steps", whole(c.logging_steps, 1), "The steps between lines of metrics."},
      {"eval_strategy evaluation_strategy", strategy,
       "`no` turns off evaluation during training, `epoch` is `evals_per_epoch: 1`, and `steps` makes `eval_steps` "
       "default to `logging_steps`."},
      {"eval_steps", unset_by(0, share_or_count(number(c.eval_steps, positive))),
       "The steps between evaluations; below 1, a share of all steps.", with_evaluation_data},
      {"evals_per_epoch", unset_by(0, whole(c.evals_per_epoch, 1)), "Evaluations in each epoch.", with_evaluation_data},
      {"eval_on_start", truth(c.eval_on_start), "Evaluate before the first step.", with_evaluation_data},
      {"max_eval_tokens", whole(c.max_eval_tokens, 1), "Limits the tokens of each evaluation.", with_evaluation_data},
      {"do_causal_lm_eval", written_if(truth(c.do_causal_lm_eval), [&] { return c.do_causal_lm_eval; }),
       "Also report `eval_causal_lm_metrics`.", with_evaluation_data},
      {"eval_causal_lm_metrics", unset_by_false(text_list(c.eval_causal_lm_metrics)),
       "Only `perplexity`, which is that of the trained tokens.",
       used_by("`do_causal_lm_eval`", [&] { return c.do_causal_lm_eval; })},
      {"target_eval_loss", unset_by(0, number(c.target_eval_loss, positive)),
       "End the run at an evaluation loss this low.", with_evaluation_data},
      {"early_stopping_patience", unset_by(0, whole(c.early_stopping_patience, 1)),
       "End the run after this many evaluations in a row without a new lowest loss.", with_evaluation_data},
      {"load_best_model_at_end", truth(c.load_best_model_at_end),
       "Keep a checkpoint of the step with the lowest evaluation loss, and export that one.", with_evaluation_data},
      {"use_tensorboard", truth(c.use_tensorboard),
       "Also write the metrics as TensorBoard's events, in `output_dir`/runs."},
      {"wandb_project", text(c.wandb_project),
       "The Weights & Biases project that the metrics and settings are sent to."},
      {"use_wandb", read_only(truth(c.use_wandb)), "`false` sends nothing. `true` without a project takes `drover`."},
      {"wandb_entity", text(c.wandb_entity), "The project's team or user.", with_wandb},
      {"wandb_name", text(c.wandb_name), "The run's name there.", with_wandb},
      {"wandb_run_id", text(c.wandb_run_id), "The run to add to. Unset: a new one, or on a resume the same.",
       with_wandb},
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
  append(table, "Batch", batch_keys(draft));
  append(table, "Optimizer", optimizer_keys(draft));
  append(table, "Loss", loss_keys(draft));
  append(table, "Techniques", technique_keys(draft));
  append(table, "Alignment", alignment_keys(draft));
  append(table, "Adapter", adapter_keys(draft));
  append(table, "Precision", precision_keys(draft));
  append(table, "Memory", memory_keys(draft));
  append(table, "Layout", layout_keys(draft));
  append(table, "Saving", saving_keys(draft));
  append(table, "Watching", watching_keys(draft, with_evaluation_data));
  append(table, "", unapplied_config_keys(draft, with_evaluation_data));
  return table;
}

}  // namespace drover::config
