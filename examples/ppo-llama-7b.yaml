# PPO on all weights of Llama 2 7B, with three more models of that size, on 8 devices of 40 GiB. Planned, not run:
#   drover plan examples/ppo-llama-7b.yaml --nproc 8 --device cuda --host-memory-limit 100GiB
base_model: meta-llama/Llama-2-7b-chat-hf
output_dir: outputs/ppo-llama-7b

rl: ppo
trl:
  rewards:
    - model: outputs/reward-llama-7b # Trained from the same model with `reward_model: true`.
  max_completion_length: 512
  num_ppo_epochs: 2
  num_mini_batches: 4
  value_learning_rate: 5e-6
  missing_eos_penalty: 1

datasets:
  - path: HuggingFaceH4/ultrafeedback_binarized
    split: train_gen
    type: chat_template
sequence_len: 512

# Generation holds a rank's whole part of the policy, which tensor parallelism keeps small.
tensor_parallel_size: 4
dp_shard_size: 2
memory_limit: 40GiB
bf16: true

global_batch_size: 256
max_steps: 500
learning_rate: 1e-6
warmup_steps: 10
save_steps: 100
save_total_limit: 1
