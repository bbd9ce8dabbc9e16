#include "config/other_names.h"

#include <array>

namespace drover::config {
namespace {

constexpr OtherName same_as(std::string_view key, std::string_view names) { return {.names = names, .key = key}; }

constexpr OtherName advised(std::string_view names, std::string_view remedy) {
  return {.names = names, .remedy = remedy};
}

constexpr OtherName also_when_false(OtherName row) {
  row.false_asks_for_something = true;
  return row;
}

constexpr auto all_other_names = std::to_array<OtherName>({
    // Model
    same_as("base_model", "model model_name model_name_or_path model_id model_path pretrained_model_name_or_path"),
    same_as("tokenizer_config", "tokenizer tokenizer_name tokenizer_name_or_path tokenizer_path"),
    same_as("revision_of_model", "revision"),
    same_as("reinit_weights", "train_from_scratch from_scratch"),
    advised("add_tokens", "List them under `tokens`"),
    advised("add_special_tokens new_special_tokens",
            "List them under `special_tokens`, as `additional_special_tokens`"),
    advised("resize_vocab", "Remove it: the embedding grows for the tokens that are added"),
    advised("freeze_trainable_layers freeze_trainable_modules freeze_extra_modules",
            "List patterns of the names to train under `unfrozen_parameters`"),
    advised("cache_dir", "Remove it, and set the environment variable `HF_HUB_CACHE`"),
    advised("hf_hub_token", "Remove it, and give the token in the environment variable `HF_TOKEN`"),

    // Data
    same_as("datasets.0.path", "data data_path dataset_name dataset_path train_dataset train_file"),
    advised("dataset dataset_dir", "Name the file, folder or Hub id itself, as in `datasets: [{path: FILE}]`"),
    advised("eval_dataset validation_file", "Name the file, folder or Hub id, as in `test_datasets: [{path: FILE}]`"),
    same_as("datasets.0.name", "dataset_config dataset_config_name"),
    same_as("datasets.0.split", "dataset_train_split"),
    same_as("test_datasets.0.split", "dataset_test_split"),
    same_as("datasets.0.field", "dataset_text_field"),
    same_as("datasets.0.max_samples", "max_train_samples"),
    advised("interleave_probs mix_strategy", "Remove it, and give each entry of `datasets` a `weight`"),
    same_as("val_set_size", "val_size test_size split_dataset_ratio"),
    same_as("dataset_prepared_path", "tokenized_path"),
    same_as("sequence_len",
            "max_length max_seq_length max_seq_len max_sequence_length model_max_length cutoff_len block_size seq_len "
            "seq_length sequence_length context_length"),
    advised("eval_sequence_len", "Remove it: `sequence_len` applies to evaluation too"),
    advised("truncation_mode", "Write `excess_length_strategy: truncate`, which keeps a sample's start"),
    advised("template", "Remove it to use the tokenizer's template, or name one in `chat_template`"),
    same_as("chat_template_jinja", "chat_template_path"),
    also_when_false(same_as("chat_template_kwargs.enable_thinking", "enable_thinking")),
    same_as("train_on_inputs", "train_on_prompt"),
    also_when_false(advised("completion_only_loss assistant_only_loss",
                            "Remove it: only answers are trained, unless `train_on_inputs: true` is set")),
    advised("mask_history",
            "Write each record as a `prompt` with the earlier turns and a `completion`, which alone is trained"),
    same_as("sample_packing", "packing neat_packing"),
    also_when_false(same_as("eval_sample_packing", "eval_packing")),
    same_as("streaming", "dataset_streaming"),
    same_as("streaming_multipack_buffer_size", "buffer_size"),
    same_as("curriculum_sampling", "disable_shuffling"),
    also_when_false(advised("shuffle shuffle_dataset",
                            "Remove it: sequences are shuffled, unless `curriculum_sampling: true` is set")),
    advised("data_seed", "Remove it: `seed` decides the order too"),
    advised("preprocessing_num_workers preprocessing_batch_size overwrite_cache",
            "Remove it: data is tokenized on all cores, and cached by its content"),

    // Batch and optimizer
    same_as("micro_batch_size", "per_device_train_batch_size per_device_batch_size train_micro_batch_size_per_gpu"),
    same_as("global_batch_size", "train_batch_size total_batch_size"),
    advised("per_device_eval_batch_size eval_accumulation_steps",
            "Remove it: the evaluation loss is the same at every batch size"),
    same_as("gradient_accumulation_steps", "gradient_accumulation grad_accum grad_accum_steps"),
    same_as("num_epochs", "num_train_epochs epochs n_epochs"),
    same_as("max_steps", "steps num_steps train_steps max_train_steps max_iters"),
    same_as("learning_rate", "lr"),
    same_as("learning_rate_end", "min_lr lr_end"),
    same_as("lr_scheduler", "lr_scheduler_type scheduler"),
    same_as("warmup_steps", "warmup num_warmup_steps"),
    same_as("optimizer", "optim"),
    same_as("weight_decay", "wd"),
    same_as("max_grad_norm", "grad_clip gradient_clipping"),
    advised("use_muon", "Write `optimizer: muon`"),
    same_as("router_aux_loss_coef", "moe_aux_loss_coef"),
    same_as("use_eaft", "use_eaft_loss"),

    // Alignment
    advised("stage",
            "Remove it for `sft` and `pt`. Write `rl: dpo`, `rl: kto` or `rl: ppo` for those, and `reward_model: true` "
            "for `rm`"),
    advised("rlhf_type dpo kto grpo ppo orpo simpo", "Name the objective in `rl`, as in `rl: dpo`"),
    advised("pref_loss", "Write `rl: dpo` for `sigmoid`, or else `rl: ipo`, `rl: orpo` or `rl: simpo`"),
    advised("loss_type", "Choose a preference loss with `rl`. GRPO has this key under `trl`"),
    same_as("trl.beta", "pref_beta dpo_beta"),
    advised("label_smoothing", "Write `dpo_label_smoothing` for DPO, and otherwise `label_smoothing_factor`"),
    same_as("kto_desirable_weight", "desirable_weight kto_chosen_weight"),
    same_as("kto_undesirable_weight", "undesirable_weight kto_rejected_weight"),
    same_as("trl.max_completion_length", "max_completion_length max_new_tokens"),
    same_as("trl.num_iterations", "ppo_epochs"),
    same_as("trl.whiten_rewards", "ppo_whiten_rewards"),
    same_as("trl.rewards.0.model", "reward_model_path reward_model_name_or_path"),
    same_as("teacher_model", "teacher_model_name_or_path"),
    same_as("kd_on_policy", "lmbda"),
    advised("ref_model ref_model_adapters", "Remove it: the reference is the model that the run starts from"),

    // Adapter
    advised("use_peft use_lora lora", "Write `adapter: lora`"),
    advised("finetuning_type train_type tuner_type", "Write `adapter: lora` for `lora`, and remove it for `full`"),
    same_as("lora_r", "lora_rank r"),
    same_as("lora_target_modules", "target_modules"),
    advised("lora_target", "Write `lora_target_linear: true` for `all`, or else a list in `lora_target_modules`"),
    same_as("lora_modules_to_save", "modules_to_save"),
    advised("additional_target", "List the layers under `lora_modules_to_save`"),
    same_as("lora_model_dir", "adapter_name_or_path adapter_path lora_path"),
    advised("quantization_bit quantization_method", "Write `load_in_4bit: true` or `load_in_8bit: true`"),
    advised("use_bnb_nested_quant double_quantization quantization_type",
            "Remove it: `load_in_4bit` is NF4 with double quantisation"),
    same_as("peft_use_rslora", "use_rslora"),
    same_as("peft_use_dora", "use_dora"),
    same_as("lora_rank_pattern", "rank_pattern"),
    same_as("lora_alpha_pattern", "alpha_pattern"),
    same_as("peft_trainable_token_indices", "trainable_token_indices"),
    advised("pissa_init", "Remove it to train a plain LoRA adapter"),

    // Precision and memory
    advised("dtype torch_dtype pure_bf16 mixed_precision",
            "Write `bf16: true` or `fp16: true`, or `bf16: false` for fp32"),
    advised("use_cpu no_cuda cpu", "Write `device: cpu`"),
    advised("gpus num_gpus num_processes nproc_per_node", "Remove it, and start ranks with `--nproc N`"),
    same_as("gradient_checkpointing", "activation_checkpointing"),
    advised("disable_gradient_checkpointing", "Write `gradient_checkpointing: false`"),
    advised("flash_attn use_liger_kernel enable_liger_kernel use_unsloth use_unsloth_gc use_reentrant_gc padding_free",
            "Remove it: Drover uses its own kernels"),

    // Saving and watching
    same_as("output_dir", "output out out_dir output_path save_dir"),
    same_as("resume_from_checkpoint", "resume resume_from"),
    same_as("auto_resume_from_checkpoints", "auto_resume"),
    advised("overwrite overwrite_output_dir", "Remove it. `drover train` replaces an earlier run with `--overwrite`"),
    advised("do_train do_predict", "Remove it: the verb says what is done"),
    advised("dry_run", "Use `drover plan`, which checks a run and trains nothing"),
    advised("do_eval", "Remove it: a run evaluates where it has `val_set_size` or `test_datasets`"),
    advised("push_to_hub", "Remove it: the result is uploaded where `hub_model_id` is set"),
    advised("export_dir", "Remove it: `drover merge-lora` writes `output_dir`/merged"),
    same_as("early_stopping_patience", "early_stopping_steps"),
    same_as("logging_steps", "log_steps log_interval"),
    advised("logging_strategy logging_first_step", "Remove it: metrics are logged every `logging_steps` steps"),
    advised("logging_dir", "Remove it: `use_tensorboard: true` writes events to `output_dir`/runs"),
    advised("plot_loss", "Remove it: every run writes report.html"),
    same_as("wandb_name", "run_name"),
});

}  // namespace

std::span<const OtherName> other_names() { return all_other_names; }

}  // namespace drover::config
