# Continued pretraining of Qwen2-7B, sharded over 16 devices of 32 GiB, in launches of 7 hours. Planned, not run:
#   drover plan examples/continue-qwen2-7b.yaml --nnodes 2 --nproc 8 --device cuda
base_model: Qwen/Qwen2-7B
output_dir: outputs/continue-qwen2-7b

pretraining_dataset:
  - path: HuggingFaceFW/fineweb-edu
    name: sample-10BT
pretraining_sample_concatenation: true
sequence_len: 4096

dp_shard_size: 16
memory_limit: 32GiB
bf16: true

global_batch_size: 256
max_steps: 5000
learning_rate: 2e-5
learning_rate_end: 2e-6
warmup_steps: 100
adam_beta2: 0.95
weight_decay: 0.1
z_loss: 1e-4

training_time: 7h
save_steps: 500
save_total_limit: 2
auto_resume_from_checkpoints: true
