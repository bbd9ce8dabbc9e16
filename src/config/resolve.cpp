// Checks and completes a config, one area at a time.
#include "config/resolve.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "config/rewards.h"
#include "config/step_sequences.h"

namespace drover::config {
namespace {

void resolve_older_batch_size(Draft& c, Findings& findings) {
  for (const char* key : {"gradient_accumulation_steps", "global_batch_size"}) {
    if (c.is_set(key)) return refuse_both(c, "batch_size", key, "Remove `batch_size`", findings);
  }
  if (*c.batch_size % c.micro_batch_size != 0) {
    findings.refuse(c.place_of("batch_size"),
                    fmt::format("`batch_size` is not a multiple of `micro_batch_size`, {}", c.micro_batch_size),
                    "Set `global_batch_size` in its place");
  }
  c.gradient_accumulation_steps = std::max<int64_t>(1, *c.batch_size / c.micro_batch_size);
}

void size_batch_for_ray(Draft& c, Findings& findings) {
  if (!c.is_set("global_batch_size")) {
    const std::optional<int64_t> sequences = step_sequences_on(c.ray_num_workers.value_or(1), c);
    if (!sequences)
      return findings.refuse(c.place_of("ray_num_workers"), "a step would have too many sequences", "Lower it");
    c.global_batch_size = *sequences;
    c.set_micro_batch_size(c.micro_batch_size);
    c.places["global_batch_size"] = c.place_of("use_ray");
  }
  findings.note(c.place_of("use_ray"), fmt::format("Ray is not started. The global batch size is {} on any number of "
                                                   "ranks. Start ranks with `--nproc N`, `mpirun` or `srun`",
                                                   c.global_batch_size));
}

void resolve_batch(Draft& c, Findings& findings) {
  if (c.batch_size) resolve_older_batch_size(c, findings);
  if (c.max_steps && c.num_epochs != 1) note_overridden(c, "num_epochs", "max_steps", findings);
  if (!c.is_set("global_batch_size")) {
    if (c.gradient_accumulation_steps > most_step_sequences / c.micro_batch_size) {
      findings.refuse(c.place_of(c.is_set("micro_batch_size") ? "micro_batch_size" : "gradient_accumulation_steps"),
                      "a step would have too many sequences",
                      "Lower `micro_batch_size` or `gradient_accumulation_steps`");
      return;
    }
    c.global_batch_size = c.micro_batch_size * c.gradient_accumulation_steps;
    return;
  }
  if (!c.is_set("micro_batch_size") && c.global_batch_size > 1) {
    if (c.gradient_accumulation_steps != 1) {
      note_overridden(c, "gradient_accumulation_steps", "global_batch_size", findings);
    }
    c.set_micro_batch_size(1);
    c.micro_batch_is_open = true;
    return;
  }
  if (c.micro_batch_size > c.global_batch_size) {
    findings.note(c.place_of("micro_batch_size"),
                  fmt::format("`micro_batch_size` is {} and not {}: `global_batch_size` limits it", c.global_batch_size,
                              c.micro_batch_size));
    c.micro_batch_size = c.global_batch_size;
  }
  const int64_t needed = (c.global_batch_size + c.micro_batch_size - 1) / c.micro_batch_size;
  if (c.is_set("gradient_accumulation_steps") && c.gradient_accumulation_steps != needed) {
    note_overridden(c, "gradient_accumulation_steps", "global_batch_size", findings);
  }
  c.gradient_accumulation_steps = needed;
}

void resolve_schedule(Draft& c, Findings& findings) {
  if (c.warmup_length > 0 && c.warmup_length < 1) {
    if (c.warmup_ratio > 0) refuse_both(c, "warmup_steps", "warmup_ratio", "Keep one of them", findings);
    c.warmup_ratio = c.warmup_length;
  } else if (c.warmup_length) {
    c.warmup_steps = static_cast<int64_t>(*c.warmup_length);
  }
  if (c.warmup_steps && c.warmup_ratio) {
    if (c.warmup_steps == 0) {
      c.warmup_steps.reset();
    } else if (c.warmup_ratio == 0) {
      c.warmup_ratio.reset();
    } else {
      refuse_both(c, "warmup_steps", "warmup_ratio", "Keep one of them", findings);
    }
  }
  if (c.cosine_min_lr_ratio) {
    if (c.learning_rate_end > 0) {
      refuse_both(c, "cosine_min_lr_ratio", "learning_rate_end", "Keep one of them", findings);
    } else if (!c.is_set("learning_rate")) {
      findings.refuse(c.place_of("cosine_min_lr_ratio"), "`cosine_min_lr_ratio` is a fraction of `learning_rate`",
                      "Set that key too");
    }
    c.learning_rate_end = *c.cosine_min_lr_ratio * c.learning_rate.value_or(0);
  }
  if (c.optimizer == OptimizerKind::muon && c.muon_learning_rate > 0 && c.learning_rate == 0) {
    refuse_both(c, "muon_learning_rate", "learning_rate",
                "Raise `learning_rate` above 0, and freeze weights with `unfrozen_parameters`", findings);
  }
  if (c.embedding_lr && c.embedding_lr_scale)
    refuse_both(c, "embedding_lr", "embedding_lr_scale", "Keep one of them", findings);
  if (c.embedding_lr > 0 && c.learning_rate == 0) {
    refuse_both(c, "embedding_lr", "learning_rate",
                "Raise `learning_rate` above 0, and freeze weights with `unfrozen_parameters`", findings);
  }
  if (c.learning_rate && c.learning_rate_end > *c.learning_rate) {
    findings.refuse(c.place_of("learning_rate_end"),
                    fmt::format("`learning_rate_end` is above `learning_rate`, {}", *c.learning_rate),
                    "Lower it: the schedule decays to this learning rate");
  }
  if (c.lr_scheduler == SchedulerKind::warmup_stable_decay && !c.lr_scheduler_kwargs.num_decay_steps) {
    findings.refuse(c.place_of("lr_scheduler"), "`warmup_stable_decay` needs the length of its decay",
                    "Add `lr_scheduler_kwargs: {num_decay_steps: N}`");
  }
}

void resolve_quantisation(Draft& c, Findings& findings) {
  if (c.asks_for_qlora && !c.load_in_8bit) {
    if (c.is_set("load_in_4bit") && !c.load_in_4bit)
      refuse_both(c, "load_in_4bit", "adapter", "Write `adapter: lora`", findings);
    c.load_in_4bit = true;
  }
  if (c.load_in_4bit && c.load_in_8bit) refuse_both(c, "load_in_8bit", "load_in_4bit", "Keep one of them", findings);
}

void resolve_memory(Draft& c, Findings& findings) {
  if (!c.checkpointing_offloads) return;
  if (c.activation_offloading == Toggle::off) {
    refuse_both(c, "gradient_checkpointing", "activation_offloading", "Write `gradient_checkpointing: true`", findings);
  }
  c.activation_offloading = Toggle::on;
}

void resolve_saving(Config& c, Findings& findings) {
  if (c.save_steps && c.saves_per_epoch) refuse_both(c, "save_steps", "saves_per_epoch", "Keep one of them", findings);
  const std::string_view interval = c.save_steps ? "save_steps" : c.saves_per_epoch ? "saves_per_epoch" : "";
  if (c.save_strategy == SaveStrategy::no || c.save_strategy == SaveStrategy::best) {
    const char* cause = c.save_strategy == SaveStrategy::no ? "save_strategy: no" : "save_strategy: best";
    if (!interval.empty()) note_overridden(c, interval, cause, findings);
    c.save_steps.reset();
    c.saves_per_epoch.reset();
  } else if (c.save_strategy == SaveStrategy::epoch && c.save_steps) {
    refuse_both(c, "save_strategy", "save_steps", "Remove one, or write `save_strategy: steps`", findings);
  } else if (c.saves_per_epoch || c.save_strategy == SaveStrategy::epoch) {
    c.save_strategy = SaveStrategy::epoch;
    c.saves_per_epoch = c.saves_per_epoch.value_or(1);
  } else if (c.save_steps || c.save_strategy == SaveStrategy::steps) {
    constexpr double steps_in_transformers = 500;
    c.save_strategy = SaveStrategy::steps;
    c.save_steps = c.save_steps.value_or(steps_in_transformers);
  }
  if (c.resume_from_checkpoint && c.auto_resume_from_checkpoints) {
    note_overridden(c, "auto_resume_from_checkpoints", "resume_from_checkpoint", findings);
  }
}

// Runs once the evaluation keys are resolved.
void check_uses_of_evaluation(const Config& c, Findings& findings) {
  const bool has_data = c.has_evaluation_data();
  if (c.save_strategy == SaveStrategy::best && !(has_data && c.evaluate_in_training)) {
    findings.refuse(c.place_of("save_strategy"), "`save_strategy: best` needs evaluations during training",
                    "Add `val_set_size` or `test_datasets`, and leave `eval_strategy` unset");
  }
  if (!has_data || c.evaluate_in_training) return;
  for (const auto& [key, asked] : {std::pair{"target_eval_loss", c.target_eval_loss.has_value()},
                                   {"early_stopping_patience", c.early_stopping_patience.has_value()},
                                   {"load_best_model_at_end", c.load_best_model_at_end}}) {
    if (asked) refuse_both(c, key, "eval_strategy", "Remove one: it needs evaluations during training", findings);
  }
}

void check_perplexity(const Config& c, Findings& findings) {
  if (!c.do_causal_lm_eval || !c.has_evaluation_data()) return;
  if (c.eval_causal_lm_metrics != std::vector<std::string>{"perplexity"}) {
    findings.refuse(c.place_of("do_causal_lm_eval"),
                    "of the metrics of `do_causal_lm_eval`, only perplexity is supported",
                    "Write `eval_causal_lm_metrics: [perplexity]`");
  }
  for (const auto& [key, changes_loss] : {std::pair{"label_smoothing_factor", c.label_smoothing_factor > 0},
                                          {"z_loss", c.z_loss > 0},
                                          {"use_eaft", c.use_eaft},
                                          {"teacher_model", c.teacher_model.has_value()},
                                          {"loss_weighting", c.loss_weighting != LossWeighting::token}}) {
    if (changes_loss) refuse_both(c, "do_causal_lm_eval", key, "Remove one: perplexity needs the plain loss", findings);
  }
}

void resolve_evaluation(Draft& c, Findings& findings) {
  if (c.eval_steps && c.evals_per_epoch) refuse_both(c, "eval_steps", "evals_per_epoch", "Keep one of them", findings);
  if (!c.is_set("eval_strategy")) return;
  const bool has_data = c.has_evaluation_data();
  const std::string_view interval = c.eval_steps ? "eval_steps" : c.evals_per_epoch ? "evals_per_epoch" : "";
  if (c.eval_strategy == EvalStrategy::no) {
    c.evaluate_in_training = false;
    if (has_data && !interval.empty()) note_overridden(c, interval, "eval_strategy: no", findings);
    if (has_data && c.eval_on_start) note_overridden(c, "eval_on_start", "eval_strategy: no", findings);
    c.eval_on_start = false;
    c.eval_steps.reset();
    c.evals_per_epoch.reset();
    return;
  }
  if (!has_data) {
    findings.note(c.place_of("eval_strategy"),
                  "`eval_strategy` has no effect on training without `val_set_size` or `test_datasets`");
  } else if (c.eval_strategy == EvalStrategy::steps) {
    if (interval.empty()) c.eval_steps = static_cast<double>(c.logging_steps);
  } else if (c.eval_steps || c.evals_per_epoch > 1) {
    refuse_both(c, "eval_strategy", interval, "Remove one, or write `eval_strategy: steps`", findings);
  } else {
    c.evals_per_epoch = 1;
  }
}

void resolve_paths(Draft& c) {
  const auto expand = [](std::string& path) { path = with_home_expanded(path); };
  expand(c.base_model);
  expand(c.output_dir);
  for (auto* path : {&c.tokenizer_config, &c.dataset_prepared_path, &c.chat_template_jinja, &c.lora_model_dir,
                     &c.offload_dir, &c.resume_from_checkpoint, &c.trl.value_model, &c.teacher_model}) {
    if (*path) expand(**path);
  }
  std::ranges::for_each(c.mended_data_files, expand);
  for (auto* datasets : {&c.datasets, &c.pretraining_dataset, &c.test_datasets, &c.trl.ptx_datasets}) {
    for (DatasetConfig& dataset : *datasets) {
      expand(dataset.path);
      if (dataset.data_dir) expand(*dataset.data_dir);
      std::ranges::for_each(dataset.data_files, expand);
    }
  }
}

void resolve_wandb(Draft& draft, Findings& findings) {
  if (draft.use_wandb == true && !draft.wandb_project) draft.wandb_project = "drover";
  if (draft.use_wandb == false && std::exchange(draft.wandb_project, std::nullopt))
    note_overridden(draft, "wandb_project", "use_wandb: false", findings);
  const std::string mode = draft.wandb_mode.value_or("online");
  if (mode != "online" && mode != "offline" && mode != "disabled")
    findings.refuse(draft.place_of("wandb_mode"), "`wandb_mode` is not a known mode",
                    "Use `online`, `offline` or `disabled`");
}

void resolve_precision(Draft& draft, Findings& findings) {
  if (draft.fp16 && std::exchange(draft.bf16, Toggle::off) == Toggle::on)
    refuse_both(draft, "fp16", "bf16", "Choose one of them", findings);
  if (draft.tf32 == Toggle::on && draft.device == DeviceChoice::cpu)
    note_overridden(draft, "tf32", "device: cpu", findings);
}

}  // namespace

void refuse_both(const Config& config, std::string_view key, std::string_view other, std::string_view remedy,
                 Findings& findings) {
  findings.refuse(config.place_of(key),
                  fmt::format("`{}` does not go with `{}` at {}", key, other, config.place_of(other).str()), remedy);
}

void refuse_with_adapter(const Config& config, std::string_view key, std::string_view remedy, Findings& findings) {
  if (config.adapter != AdapterKind::none)
    refuse_both(config, key, config.lora_model_dir ? "lora_model_dir" : "adapter", remedy, findings);
}

void note_overridden(const Config& config, std::string_view key, std::string_view cause, Findings& findings) {
  findings.note(config.place_of(key), fmt::format("`{}` has no effect with `{}`", key, cause));
}

void resolve(Draft& draft, Findings& findings) {
  if (!draft.is_set("base_model")) {
    findings.refuse({draft.file}, "`base_model` is not set",
                    "Give a model's folder, or its id on the Hugging Face Hub");
  }
  resolve_paths(draft);
  resolve_data(draft, findings);
  resolve_batch(draft, findings);
  if (draft.use_ray) size_batch_for_ray(draft, findings);
  resolve_schedule(draft, findings);
  resolve_adapter(draft, findings);
  resolve_quantisation(draft, findings);
  resolve_distillation(draft, findings);
  resolve_alignment(draft, findings);
  resolve_memory(draft, findings);
  resolve_layout(draft, findings);
  resolve_techniques(draft, findings);
  resolve_precision(draft, findings);
  resolve_saving(draft, findings);
  resolve_wandb(draft, findings);
  resolve_evaluation(draft, findings);
  resolve_eval_metrics(draft, findings);
  check_uses_of_evaluation(draft, findings);
  check_perplexity(draft, findings);
}

}  // namespace drover::config
