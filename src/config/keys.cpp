// The keys that are applied: one row for each, by area.
#include "config/keys.h"

#include "config/fields.h"
#include "config/yaml_reader.h"

namespace drover::config {
namespace {

void append(Table& table, std::string_view area, Table rows) {
  for (Key& row : rows) {
    row.area = area;
    table.push_back(std::move(row));
  }
}

Table custom_prompt_keys(CustomPrompt& prompt) {
  return {
      {"system_prompt", text(prompt.system_prompt), "The system text for rows that have none."},
      {"system_format", keeping_empty_text(text(prompt.system_format)), "How the system text is written."},
      {"field_system", text(prompt.field_system), "The field with the system text."},
      {"field_instruction", text(prompt.field_instruction), "The field with the instruction."},
      {"field_input", text(prompt.field_input), "The field with the input."},
      {"field_output", text(prompt.field_output), "The field with the answer, which is trained."},
      {"format", keeping_empty_text(text(prompt.format)), "The prompt, with `{instruction}` and `{input}` in it."},
      {"no_input_format", keeping_empty_text(text(prompt.no_input_format)), "The prompt for rows without an input."},
  };
}

Field dataset_type(DatasetConfig& dataset) {
  const Field named = choice(dataset.type, {"auto", "chat_template", "alpaca", "completion", "input_output"},
                             {"*",
                              "Use `chat_template` (which reads ShareGPT data too), `alpaca`, `completion`, "
                              "`input_output` or a custom prompt"});
  const Field custom = nested_mapping(custom_prompt_keys(dataset.custom));
  const auto read = [&dataset, named, custom](const Value& written, Findings& findings) {
    const Value value = expanded(written, findings);
    if (value.kind == Value::Kind::mapping) dataset.type = DatasetType::custom;
    (dataset.type == DatasetType::custom ? custom : named).read(value, findings);
  };
  const auto write = [&dataset, named, custom] {
    return (dataset.type == DatasetType::custom ? custom : named).write();
  };
  return {named.type + "; or a mapping", read, write, custom.nested};
}

DatasetConfig read_dataset(const Value& entry, Findings& findings) {
  DatasetConfig dataset{.place = entry.place};
  const Value mapping = expanded(entry, findings);
  if (mapping.kind != Value::Kind::mapping) {
    findings.refuse(entry.place, "an entry of `" + entry.key + "` is not a mapping", "Write `- path: FILE`");
  } else if (!read_mapping(dataset_keys(dataset), mapping, findings).contains("path")) {
    findings.refuse(entry.place, "the dataset has no `path`", "Add `path: FILE`, and start each dataset with one `-`");
  }
  return dataset;
}

Field dataset_list(std::vector<DatasetConfig>& datasets) {
  const auto read = [&](const Value& value, Findings& findings) {
    for (const Value& entry : read_as_list(value, findings)) datasets.push_back(read_dataset(entry, findings));
  };
  const auto write = [&] {
    Value list{Value::Kind::list};
    for (DatasetConfig& dataset : datasets) list.items.push_back(write_mapping(dataset_keys(dataset)));
    return list;
  };
  return {"list of datasets", read, write};
}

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
      {"unfrozen_parameters", text_list(c.unfrozen_parameters),
       "Patterns of parameter names. If set, only the parameters that match are trained."},
  };
}

Table data_keys(Draft& c) {
  return {
      {"datasets", dataset_list(c.datasets), "The training data."},
      {"test_datasets", dataset_list(c.test_datasets), "The evaluation data."},
      {"val_set_size", share_or_count(number(c.val_set_size, not_negative)),
       "The share (below 1) or number of training samples to hold out for evaluation."},
      {"dataset_prepared_path", text(c.dataset_prepared_path),
       "Where tokenized data is cached. Unset: under the user's cache folder."},
      {"chat_template",
       read_only(choice(c.chat_template, {"tokenizer_default", "jinja"},
                        {"*", "Remove the key to use the tokenizer's template, or give one in `chat_template_jinja`"})),
       "Where the chat template comes from. Unset: `chat_template_jinja` if that is set, else the tokenizer."},
      {"chat_template_jinja", text(c.chat_template_jinja), "A chat template, or the path of a file with one."},
      {"chat_template_kwargs", free_mapping(c.chat_template_kwargs), "Further variables for the chat template."},
      {"chat_template_date", date(c.chat_template_date),
       "The moment that a chat template takes for now. Unset: the start of the run, also after a resume."},
      {"eot_tokens", text_list(c.eot_tokens), "The tokens that end a turn."},
      {"train_on_inputs", truth(c.train_on_inputs), "Train on prompts as well as answers."},
      {"sequence_len", whole(c.sequence_len, 2), "The most tokens in a row."},
      {"min_sample_len", whole(c.min_sample_len, 0), "Samples with fewer tokens are dropped and counted."},
      {"excess_length_strategy", choice(c.excess_length_strategy, {"drop", "truncate", "raise"}),
       "What happens to a sample longer than `sequence_len`."},
  };
}

Table order_keys(Draft& c, const Condition& with_evaluation_data) {
  return {
      {"seed", whole(c.seed), "Decides shuffling, the validation split, new weights and dropout."},
      {"dataloader_drop_last", truth(c.dataloader_drop_last), "Drop each epoch's short last step."},
      {"sample_packing", truth(c.sample_packing), "Put several whole samples in a row. They never see each other."},
      {"eval_sample_packing", truth(c.eval_sample_packing), "Pack the evaluation data. Unset: as `sample_packing`.",
       with_evaluation_data},
      {"sample_packing_sequentially",
       truth(c.sample_packing_sequentially),
       "Fill rows with samples in their order, though fewer rows would do.",
       {"`sample_packing`", [&] { return c.sample_packing; }, true}},
      {"curriculum_sampling", truth(c.curriculum_sampling), "Keep the order of the files: no shuffling."},
  };
}

// A batch size that the plan has yet to choose is read and written as `auto`.
Field batch_size(int64_t& variable, const bool& is_open) {
  Field field = whole(variable, 1);
  field.write = [&is_open, write = field.write] { return is_open ? text_value("auto") : write(); };
  field.unsetting_word = "auto";
  return field;
}

Table batch_keys(Draft& c) {
  return {
      {"micro_batch_size", batch_size(c.micro_batch_size, c.micro_batch_is_open),
       "The rows in one forward and backward pass. Unset or `auto` beside `global_batch_size`, it is chosen to fit."},
      {"gradient_accumulation_steps", batch_size(c.gradient_accumulation_steps, c.micro_batch_is_open),
       "The micro-batches in a step."},
      {"global_batch_size", whole(c.global_batch_size, 1),
       "The rows in a step. Unset: micro-batch times accumulation times the data-parallel ranks. Set, it decides the "
       "accumulation, and gives the same numbers on any number of ranks."},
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

Table optimizer_keys(Draft& c) {
  const Condition with_adamw{"`optimizer: adamw`", [&] { return c.optimizer == OptimizerKind::adamw; }, true};
  const Condition with_decay{"an `lr_scheduler` that decays", [&] {
                               return c.lr_scheduler != SchedulerKind::constant &&
                                      c.lr_scheduler != SchedulerKind::constant_with_warmup;
                             }};
  const Condition with_warmup{"an `lr_scheduler` other than `constant`",
                              [&] { return c.lr_scheduler != SchedulerKind::constant; }, true};
  return {
      {"optimizer",
       choice(c.optimizer, {"adamw adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused", "sgd"},
              {"adamw_8bit adamw_torch_8bit adamw_torch_4bit *", "Use `adamw` or `sgd`"}),
       "`adamw_torch`, `adamw_torch_fused`, `adamw_hf` and `adamw_apex_fused` mean `adamw`. `sgd` has no momentum."},
      {"learning_rate", number(c.learning_rate, not_negative), "The peak rate. Training requires it."},
      {"learning_rate_end", number(c.learning_rate_end, not_negative), "The rate that the schedule decays to.",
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
      {"warmup_steps", whole(c.warmup_steps, 0), "The steps in which the rate rises from 0. Unset: no warm-up.",
       with_warmup},
      {"warmup_ratio", number(c.warmup_ratio, zero_to_one), "The warm-up as a share of all steps.", with_warmup},
      {"weight_decay", number(c.weight_decay, not_negative), "Biases and norms are not decayed."},
      {"adam_beta1", number(c.adam_beta1, zero_to_below_one), "The decay of the first moment.", with_adamw},
      {"adam_beta2", number(c.adam_beta2, zero_to_below_one), "The decay of the second moment.", with_adamw},
      {"adam_epsilon", number(c.adam_epsilon, positive), "Added to the root of the second moment.", with_adamw},
      {"max_grad_norm", number(c.max_grad_norm, not_negative), "The gradient is clipped to this norm. 0 is off."},
  };
}

Table loss_keys(Draft& c) {
  return {
      {"label_smoothing_factor", number(c.label_smoothing_factor, zero_to_one),
       "The share of each target that is spread over the vocabulary."},
      {"z_loss", number(c.z_loss, not_negative), "Adds this times the squared log-sum-exp for each trained token."},
      {"loss_weighting", one_of({"token"}, {"turn", "Use `token`"}), "Every trained token of a step weighs the same."},
      {"loss_watchdog_threshold", number(c.loss_watchdog_threshold, positive),
       "The run saves and fails when its loss stays above this."},
      {"loss_watchdog_patience",
       whole(c.loss_watchdog_patience, 1),
       "For how many steps in a row.",
       {"`loss_watchdog_threshold`", [&] { return c.loss_watchdog_threshold.has_value(); }, true}},
  };
}

Table adapter_keys(Draft& c) {
  const Condition with_lora{"`adapter: lora`", [&] { return c.adapter != AdapterKind::none || c.lora_model_dir; },
                            true};
  return {
      {"adapter",
       choice(c.adapter, {"none false", "lora"}, {"qlora *", "Use `lora`, or remove the key to train all weights"}),
       "`none` trains the model's own weights."},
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
      {"lora_model_dir", text(c.lora_model_dir),
       "An adapter to start from. It implies `adapter: lora`, and supplies the `lora_` keys that are unset."},
  };
}

Table precision_keys(Draft& c) {
  return {
      {"device", one_of({"auto", "cpu"}, {"cuda* rocm* tpu* mps gpu xpu", "Use `cpu`"}), "Both mean the CPU."},
      {"bf16 bfloat16", choice(c.bf16, {"auto", "true 1", "false 0"}),
       "Compute in bf16 over fp32 master weights. `auto` does so on a CPU with bf16 instructions. `false` is fp32 "
       "throughout."},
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
      {"offload_dir", text(c.offload_dir), "Where offloaded tensors go. Unset: `output_dir`."},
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
  };
}

Table watching_keys(Draft& c, const Condition& with_evaluation_data) {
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
      {"target_eval_loss", unset_by(0, number(c.target_eval_loss, positive)),
       "End the run at an evaluation loss this low.", with_evaluation_data},
      {"early_stopping_patience", unset_by(0, whole(c.early_stopping_patience, 1)),
       "End the run after this many evaluations in a row without a new lowest loss.", with_evaluation_data},
      {"load_best_model_at_end", truth(c.load_best_model_at_end),
       "Keep a checkpoint of the step with the lowest evaluation loss, and export that one.", with_evaluation_data},
  };
}

}  // namespace

Table config_keys(Draft& draft) {
  const Condition with_evaluation_data{"`val_set_size` or `test_datasets`",
                                       [&] { return draft.val_set_size > 0 || !draft.test_datasets.empty(); }, true};
  Table table;
  append(table, "Model", model_keys(draft));
  append(table, "Data", data_keys(draft));
  append(table, "Order", order_keys(draft, with_evaluation_data));
  append(table, "Batch", batch_keys(draft));
  append(table, "Optimizer", optimizer_keys(draft));
  append(table, "Loss", loss_keys(draft));
  append(table, "Adapter", adapter_keys(draft));
  append(table, "Precision", precision_keys(draft));
  append(table, "Memory", memory_keys(draft));
  append(table, "Layout", layout_keys(draft));
  append(table, "Saving", saving_keys(draft));
  append(table, "Watching", watching_keys(draft, with_evaluation_data));
  append(table, "", unapplied_config_keys(with_evaluation_data));
  return table;
}

Table dataset_keys(DatasetConfig& d) {
  const auto may_be = [&d](DatasetType type) {
    return [&d, type] { return d.type == type || d.type == DatasetType::automatic; };
  };
  const Condition with_text{"`type: completion`", may_be(DatasetType::completion)};
  const Condition with_chat{"`type: chat_template`", may_be(DatasetType::chat_template)};
  Table table;
  append(table, "A dataset",
         {
             {"path", text(d.path), "A local file or folder of JSON Lines, JSON or text. Required."},
             {"type", dataset_type(d),
              "How rows become samples. With `auto` their fields decide. A mapping is a custom prompt."},
             {"data_files", text_list(d.data_files), "The files to read under `path`."},
             {"ds_type",
              choice(d.ds_type, {"auto", "json jsonl", "text txt"},
                     {"csv parquet arrow", "Convert the data to JSON Lines"}),
              "The format of the files."},
             {"split",
              one_of({"train"},
                     {"*", "Remove the key: choose files with `data_files`, and rows with `skip` and `max_samples`"}),
              "Local files are one split, `train`, in `test_datasets` too."},
             {"skip", whole(d.skip, 0), "Rows to pass over at the start."},
             {"max_samples", whole(d.max_samples, 1), "The most rows to take."},
             {"field text_column", text(d.field), "The field with the text.", with_text},
             {"append_eos", truth(d.append_eos), "End each text with the EOS token.", with_text},
             {"field_messages", text(d.field_messages),
              "The field with the turns. Unset: `messages`, or else `conversations`.", with_chat},
             {"field_tools", text(d.field_tools), "The field with the tools.", with_chat},
             {"message_property_mappings", text_map(d.message_property_mappings),
              "The data's names for a turn's properties, such as `{role: from, content: value}`.", with_chat},
             {"message_field_role", read_only(text_in_map(d.message_property_mappings, "role")),
              "Sets `role` in `message_property_mappings`.", with_chat},
             {"message_field_content", read_only(text_in_map(d.message_property_mappings, "content")),
              "Sets `content` in `message_property_mappings`.", with_chat},
             {"roles", text_list_map(d.roles), "The data's names for each role, such as `{user: [human]}`.", with_chat},
             {"roles_to_train", text_list(d.roles_to_train), "The roles whose turns are trained.", with_chat},
             {"train_on_eos train_on_eot", choice(d.train_on_eos, {"turn", "last", "all", "none"}),
              "Which end-of-turn tokens are trained: each trained turn's, the last, all or none.", with_chat},
         });
  append(table, "", unapplied_dataset_keys());
  return table;
}

}  // namespace drover::config
