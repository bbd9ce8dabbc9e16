// The keys that are known and not applied: noted if they cannot change the result, and otherwise refused.
#include "config/fields.h"
#include "config/keys.h"

namespace drover::config {
namespace {

void refuse_other_plugins(const Value& plugins, Findings& findings) {
  if (parse_truth(plugins.text) == false) return;
  for (const Value& plugin : read_as_list(plugins, findings)) {
    const std::string name = read_text(plugin);
    if (name.ends_with("LigerPlugin") || name.ends_with("CutCrossEntropyPlugin")) continue;
    findings.refuse(plugin.place, "the plugin " + shown(name) + " is not supported by this version",
                    "Remove it from `plugins`");
  }
}

Table noted_keys() {
  return {
      noted("liger_* lora_*_kernel unsloth_* cut_cross_entropy chunked_cross_entropy chunked_cross_entropy_num_chunks "
            "tiled_mlp* torch_compile torch_compile_* attn_implementation flash_attention flash_attn_* sdp_attention "
            "xformers_attention flex_attention flex_attn_compile_kwargs eager_attention gradient_checkpointing_kwargs",
            "Drover uses its own kernels"),
      noted("pad_to_sequence_len", "rows are never padded"),
      noted("model_type type_of_model tokenizer_type tokenizer_use_fast is_*_derived_model lora_fan_in_fan_out",
            "the model's own files decide"),
      noted("trust_remote_code", "no code from a model is ever run"),
      noted("tf32", "a CPU has no TF32"),
      noted("fsdp_version fsdp_final_state_dict_type ddp local_rank heads_k_stride ring_attn_func "
            "ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers",
            "it tunes PyTorch's distributed wrappers, which Drover does not use"),
      noted("sample_packing_eff_est sample_packing_group_size sample_packing_bin_size multipack_real_batches",
            "rows are packed once, and steps are counted exactly"),
      noted("dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor dataloader_persistent_workers "
            "dataset_processes dataset_num_proc dataset_keep_in_memory remove_unused_columns",
            "Drover has its own data loader"),
      noted("low_cpu_mem_usage gc_steps torch_empty_cache_steps", "Drover manages its own memory"),
      noted("eval_batch_size", "the evaluation loss is the same at every batch size"),
      noted("eval_max_new_tokens", "evaluation generates no text"),
      noted("strict", "unknown keys are always refused"),
      noted("debug", "`drover preprocess --debug` shows the samples"),
      noted("save_safetensors", "tensors are always saved as safetensors"),
      noted("save_only_model", "the export holds only the model, and a checkpoint all that a resume needs"),
      noted("hf_use_auth_token", "`HF_TOKEN` or the token file is used whenever there is one"),
      noted("x-* _*", "such a key only holds YAML anchors"),
  };
}

Table refused_keys() {
  return {
      refused("hf_token hub_token token use_auth_token",
              "Remove it, and give the token in the environment variable `HF_TOKEN`"),
      refused("pretraining_dataset streaming streaming_* pretraining_sample_concatenation pretrain_multipack_*",
              "Remove it, and list local text under `datasets` with `type: completion`"),
      refused("group_by_length", "Remove it: rows are never padded, and `sample_packing` evens out their lengths"),
      refused("use_pose pose_*", "Remove it, and train at the full length with `sequence_len`"),
      refused("dataset_exact_deduplication", "Remove it, and take repeated rows out of the data"),
      refused("default_system_message", "Remove it, and put the message in the data or in `chat_template_jinja`"),
      refused("batch_size auto_find_batch_size", "Set `global_batch_size` and `micro_batch_size`"),
      refused("muon_* optim_args optim_target_modules embedding_lr embedding_lr_scale lr_groups loraplus_*",
              "Remove it: all weights share one optimizer and `learning_rate`"),
      refused("cosine_constant_lr_ratio lr_quadratic_warmup lr_div_factor", "Remove it, and choose an `lr_scheduler`"),
      refused("router_aux_loss_coef expert_capacity_factor", "Remove it: only dense models are trained", "0"),
      refused("neftune_noise_alpha", "Remove it to train without noise", "0"),
      refused("load_in_4bit load_in_8bit gptq bnb_config_kwargs qat quantization",
              "Remove it: `adapter: lora` trains over unquantized weights"),
      refused("peft peft_* lora_on_cpu relora relora_*", "Remove it to train a plain LoRA adapter"),
      refused("merge_lora", "Remove it, and run `drover merge-lora` after training"),
      refused("resize_token_embeddings_to_32x shrink_embeddings mean_resizing_embeddings",
              "Remove it: the embedding grows just enough for new tokens"),
      refused("rope_scaling", "Move it under `overrides_of_model_config`"),
      refused("base_model_config", "Remove it, and change values in `overrides_of_model_config`"),
      refused("fp16 float16 fp8", "Remove it, and use `bf16: auto`"),
      refused("float32", "Use `bf16: false`"),
      refused("gpu_memory_limit max_memory", "Use `memory_limit`"),
      refused("expert_parallel_size", "Remove it: only dense models are trained", "1"),
      refused("nproc nnodes", "Remove it, and start ranks with `--nproc N`, `mpirun` or `srun`", "1"),
      refused("rl rl_beta dpo_* kto_* orpo_alpha simpo_gamma cpo_alpha trl vllm reward_model process_reward_model "
              "num_labels",
              "Remove it: only next-token prediction is trained"),
      refused("hub_model_id hub_strategy push_dataset_to_hub", "Remove it, and upload `output_dir` with `hf upload`"),
      refused("use_tensorboard use_wandb wandb_* use_mlflow mlflow_* use_comet comet_* report_to",
              "Remove it, and read `metrics.jsonl` in `output_dir`", "none disabled"),
      refused("profile_step profiler_steps", "Remove it: `metrics.jsonl` has each step's time", "0"),
  };
}

}  // namespace

Table unapplied_config_keys(const Condition& with_evaluation_data) {
  Table table = noted_keys();
  Key kernel_plugins = noted("plugins", "Drover uses its own kernels, in place of Liger and cut cross-entropy");
  kernel_plugins.field.read = refuse_other_plugins;
  table.push_back(std::move(kernel_plugins));

  for (Key& key : refused_keys()) table.push_back(std::move(key));
  Key other_metrics = refused("metric_for_best_model greater_is_better do_causal_lm_eval do_bench_eval eval_table_size",
                              "Remove it: evaluation measures the loss", "0 loss eval_loss");
  other_metrics.condition = with_evaluation_data;
  table.push_back(std::move(other_metrics));
  return table;
}

Table unapplied_dataset_keys() {
  return {
      noted("trust_remote_code", "no code from a dataset is ever run"),
      refused("name revision", "Remove it, and give a local file in `path`"),
      refused("data_dir", "Remove it, and give that folder in `path`"),
      refused("train_on_split", "Remove it, and choose files with `data_files`", "train"),
      refused("shards shards_idx preprocess_shards", "Remove it, and choose rows with `skip` and `max_samples`"),
      refused("weight", "Remove it: every sample is seen once in an epoch", "1"),
      refused("field_chosen field_rejected field_prompt", "Remove it: only next-token prediction is trained"),
      refused("chat_template chat_template_jinja", "Move it to the top level: all datasets share one template",
              "tokenizer_default"),
      refused("message_field_training message_field_training_detail",
              "Choose turns with `roles_to_train`, or spans with `type: input_output`"),
      refused("drop_system_message split_thinking", "Remove it, and make that change in the data"),
  };
}

}  // namespace drover::config
