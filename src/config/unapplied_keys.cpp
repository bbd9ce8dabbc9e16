// The keys that are known and not applied: noted if they cannot change the result, and otherwise refused.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/fields.h"
#include "config/keys.h"

namespace drover::config {
namespace {

void refuse_other_plugins(const Value& plugins, Findings& findings) {
  if (parse_truth(plugins.text) == false) return;
  for (const Value& plugin : read_as_list(plugins, findings)) {
    const std::string name = read_text(plugin);
    constexpr std::array harmless = {"LigerPlugin", "CutCrossEntropyPlugin", "KernelsPlugin", "ExpertParallelPlugin",
                                     "SwanLabPlugin"};
    if (std::ranges::any_of(harmless, [&](const char* ending) { return name.ends_with(ending); })) continue;
    findings.refuse(plugin.place, "the plugin " + shown(name) + " is not supported by this version",
                    "Remove it from `plugins`");
  }
}

Key tokenizer_type() {
  Key key = noted("tokenizer_type", "the tokenizer's own files choose its class");
  key.field.read = [reason = key.meaning](const Value& value, Findings& findings) {
    std::string remark = fmt::format("`tokenizer_type` has no effect: {}", reason);
    if (value.text != "AutoTokenizer" && parse_truth(value.text) != false) {
      remark += fmt::format(
          ". In Axolotl this key does, which can change the ids. For Axolotl's result, load the tokenizer with {} in "
          "Python, save it with `save_pretrained`, and name that folder in `tokenizer_config`",
          shown(value.text));
    }
    findings.note(value.place, remark);
  };
  key.field.write = [] { return Value{}; };  // It never differs from its default, so no second note follows.
  return key;
}

Table noted_keys() {
  return {
      noted("liger_* lora_*_kernel unsloth_* cut_cross_entropy chunked_cross_entropy chunked_cross_entropy_num_chunks "
            "tiled_mlp tiled_mlp_* torch_compile torch_compile_* attn_implementation flash_attention flash_attn_* "
            "sdp_attention "
            "xformers_attention flex_attention flex_attn_compile_kwargs eager_attention gradient_checkpointing_kwargs "
            "fused_attn_kernel flash_optimum experts_implementation use_kernels use_*_kernels use_scattermoe "
            "use_sonicmoe "
            "expert_parallel_num_nvl_bytes dsv4_* *_hybrid_attn_impl *_linearized_experts",
            "Drover uses its own kernels"),
      noted("dpo_use_liger_kernel dpo_padding_free dpo_use_logits_to_keep precompute_ref_log_probs",
            "it only chooses how TRL computes the same loss"),
      noted("ray_* resources_per_worker", "ranks start with `--nproc N`, `mpirun` or `srun`"),
      noted("vllm", "Drover generates with the model that it trains"),
      noted("quantize_moe_experts", "`load_in_4bit` and `load_in_8bit` quantise the experts too"),
      noted("model_quantization_config model_quantization_config_kwargs",
            "the model's own files decide, and a quantised release is decoded as it is needed"),
      noted("pad_to_sequence_len", "sequences are never padded"),
      noted("model_type type_of_model tokenizer_use_fast is_*_derived_model lora_fan_in_fan_out "
            "cls_model_config base_model_ignore_patterns lisa_layers_attribute",
            "the model's own files decide"),
      tokenizer_type(),
      noted("tokenizer_use_mistral_common",
            "`tokenizer.json` and the chat template are used, whose ids can differ from those of Mistral's library"),
      noted("trust_remote_code", "no code from a model is ever run"),
      noted("fsdp_version fsdp_final_state_dict_type ddp local_rank heads_k_stride ring_attn_func "
            "ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers accelerator_config "
            "fp8_enable_fsdp_float8_all_gather",
            "it tunes PyTorch's distributed wrappers, which Drover does not use"),
      noted("sample_packing_eff_est sample_packing_group_size sample_packing_bin_size multipack_real_batches",
            "Drover packs the data up front and counts steps exactly, so packing needs no tuning"),
      noted("dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor dataloader_persistent_workers "
            "dataset_processes dataset_num_proc dataset_keep_in_memory remove_unused_columns skip_prepare_dataset",
            "Drover has its own data loader"),
      noted("low_cpu_mem_usage gc_steps torch_empty_cache_steps experimental_skip_move_to_device device_map",
            "Drover manages its own memory"),
      noted("use_mlflow mlflow_* use_comet comet_* use_swanlab swanlab_* use_otel_metrics otel_*",
            "nothing is sent to that service, and `metrics.jsonl` has the metrics"),
      noted("wandb_watch wandb_log_model", "only the metrics and the settings are sent"),
      noted("hub_strategy", "only the final export is uploaded"),
      noted("eval_batch_size", "the evaluation loss is the same at every batch size"),
      noted("strict", "unknown keys are always rejected"),
      noted("debug", "`drover preprocess --debug` shows the samples"),
      noted("save_safetensors", "tensors are always saved as safetensors"),
      noted("save_only_model", "the export holds only the model, and a checkpoint holds everything needed to resume"),
      noted("hf_use_auth_token", "`HF_TOKEN` or the token file is used whenever there is one"),
      noted("x-* _*", "such a key only holds YAML anchors"),
  };
}

Table refused_keys() {
  return {
      refused("hf_token hub_token token use_auth_token",
              "Remove it, and give the token in the environment variable `HF_TOKEN`"),
      refused("default_system_message", "Remove it, and put the message in the data or in `chat_template_jinja`"),
      refused("auto_find_batch_size", "Set `global_batch_size`, and leave `micro_batch_size` to be chosen"),
      refused("max_packed_sequence_len", "Set `sequence_len` and `sample_packing`"),
      refused("shuffle_before_merging_datasets",
              "Remove it: sequences are shuffled, or kept in file order with `curriculum_sampling`"),
      refused("tokenizer_legacy", "Remove it, and set `legacy` in the tokenizer's own files"),
      refused("processor_config", "Remove it, and change the image processor's settings in `processor_kwargs`"),
      refused("role_boundaries", "Remove it: turns are found from the chat template itself"),
      refused("diffusion diffusion_* ebft", "Remove it: diffusion and EBFT losses are not supported"),
      refused("kd_trainer kd_beta kd_online_* kd_normalize_topk kd_temperature_min kd_zscore_base_temp "
              "kd_top_k_before_softmax",
              "Remove it, and name the teacher in `teacher_model`: stored log-probabilities are not read"),
      refused("spectrum_*", "Remove it: Spectrum is not supported, but `unfrozen_parameters` trains some layers"),
      refused("optim_args optim_target_modules lr_groups loraplus_weight_decay",
              "Remove it: `embedding_lr`, `loraplus_lr_ratio` and `muon_learning_rate` set other learning rates"),
      refused("cosine_constant_lr_ratio lr_quadratic_warmup lr_div_factor", "Remove it, and choose an `lr_scheduler`",
              "0"),
      refused("expert_parallel_token_capacity", "Remove it, or use `expert_capacity_factor`", "0"),
      refused("noisy_embedding_alpha", "Use `neftune_noise_alpha`", "0"),
      refused("quantization use_onebitllms nvfp4_* llmcompressor",
              "Remove it: weights are saved unquantized and dense, though `qat` trains them for later quantisation"),
      refused("gptq gptq_*", "Remove it, and use unquantized weights with `adapter: qlora`"),
      refused("peft_* lora_on_cpu relora relora_* jagged_restart_*", "Remove it to train a plain LoRA adapter"),
      refused("merge_lora", "Remove it, and run `drover merge-lora` after training"),
      refused("shrink_embeddings mean_resizing_embeddings",
              "Remove it: the embedding grows just enough for new tokens"),
      refused("rope_scaling", "Move it under `overrides_of_model_config`"),
      refused("base_model_config", "Remove it, and change values in `overrides_of_model_config`"),
      refused("float32", "Use `bf16: false`"),
      refused("gpu_memory_limit max_memory", "Use `memory_limit`"),
      refused("nproc nnodes", "Remove it, and start ranks with `--nproc N`, `mpirun` or `srun`", "1"),
      refused("dpo_use_weighting", "Remove it to train with the plain loss"),
      refused("dpo_norm_loss", "Write `dpo_loss_type: sigmoid_norm`"),
      refused("dpo_generate_during_eval", "Remove it, and run `drover generate` on the export"),
      refused("rl_adapter_ref_model", "Remove it: the reference model needs no setting"),
      refused("max_prompt_len max_prompt_length", "Remove it: `sequence_len` is the one limit on the data"),
      refused("push_dataset_to_hub", "Remove it, and upload the data with `hf upload`"),
      refused("wandb_api_key", "Remove it, and give the key in the environment variable `WANDB_API_KEY`"),
      refused("report_to", "Use `use_tensorboard` or `wandb_project`", "none disabled"),
      refused("profiler_steps profiler_steps_start", "Name one step in `profile_step`", "0"),
  };
}

}  // namespace

Table unapplied_config_keys(const Draft& draft, const Condition& with_evaluation_data) {
  Table table = noted_keys();
  Key kernel_plugins = noted("plugins", "plugins that only add kernels or a logger are not loaded");
  kernel_plugins.field.read = refuse_other_plugins;
  table.push_back(std::move(kernel_plugins));

  for (Key& key : refused_keys()) table.push_back(std::move(key));
  Key other_metrics = refused("do_bench_eval", "Remove it, and score held-out records with `eval_metrics`", "0");
  other_metrics.condition = with_evaluation_data;
  table.push_back(std::move(other_metrics));
  Key predictions = refused("eval_table_size", "Remove it: with `eval_metrics`, the report shows answers", "0");
  predictions.condition = {"evaluation data and `wandb_project`, which gets the table",
                           [&draft, has_data = with_evaluation_data.holds] {
                             return has_data() && draft.use_wandb.value_or(draft.wandb_project.has_value());
                           },
                           true};
  table.push_back(std::move(predictions));
  return table;
}

Table unapplied_trl_keys() {
  return {
      refused("generation_batch_size steps_per_generation",
              "Remove it: a rollout is `global_batch_size` completions, made `trl.rollout_batch_size` at a time"),
      refused("generation_kwargs vllm_guided_decoding_regex vllm_structured_outputs_regex",
              "Remove it: sampling takes `temperature`, `top_k`, `top_p` and `min_p`", "0"),
      refused("repetition_penalty", "Remove it: sampling takes `temperature`, `top_k`, `top_p` and `min_p`", "1"),
      refused("chat_template_kwargs", "Move it to the top level"),
      refused("multi_objective_aggregation", "Remove it: rewards are summed, then scaled", "sum_then_normalize"),
      refused("sync_ref_model", "Remove it: the reference model stays as it starts"),
      refused("delta entropy_coef use_adaptive_entropy off_policy_mask_threshold",
              "Remove it to train with the plain clipped loss", "0"),
      refused("top_entropy_quantile", "Remove it: all tokens of a completion are trained", "1"),
      refused("rollout_func async_prefetch replay_buffer_size reroll_start_fraction skip_zero_advantage_batches",
              "Remove it: each step trains on all of one fresh rollout", "0"),
      noted("use_vllm vllm_* use_transformers_* cache_implementation ds3_gather_for_generation "
            "local_rollout_forward_batch_size",
            "Drover generates with the model that it trains"),
      noted("use_liger_loss", "Drover uses its own kernels"),
      noted("use_data_producer prefetch_depth streaming_partial_batch streaming_min_groups reward_num_workers",
            "Drover schedules its own rollouts and rewards"),
      noted("ref_model_mixup_alpha ref_model_sync_steps replay_recompute_logps reroll_max_groups",
            "it tunes a feature that is off"),
  };
}

Table unapplied_dataset_keys() {
  return {
      noted("trust_remote_code", "no code from a dataset is ever run"),
      refused("shards shards_idx preprocess_shards", "Remove it, and choose records with a slice in `split`"),
      refused("chat_template_jinja", "Move it to the top level: all datasets share one template"),
      refused("conversation", "Name the template in `chat_template`"),
      refused("field_human field_model", "Name the data's roles in `roles`"),
      refused("input_format input_transform", "Write a custom prompt under `type`"),
      refused("message_field_training_detail",
              "Choose turns with `roles_to_train`, or spans with `type: input_output`"),
  };
}

}  // namespace drover::config
