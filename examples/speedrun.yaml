# The speedrun of modded-nanogpt at commit 44edaea6, whose published validation loss is 3.277. Planned, not run.
# It reads the FineWeb shards that llm.c and modded-nanogpt download. speedrun-small.yaml needs no download.
base_model: examples/nanogpt
reinit_weights: true
output_dir: outputs/speedrun

pretraining_dataset:
  - path: fineweb10B/fineweb_train_*.bin
    type: tokens
test_datasets:
  - path: fineweb10B/fineweb_val_*.bin
    type: tokens
curriculum_sampling: true
sequence_len: 1024
max_eval_tokens: 10485760
eval_steps: 128

global_batch_size: 512
max_steps: 6676
bf16: true
optimizer: muon
learning_rate: 0.0036
adam_beta1: 0.9
adam_beta2: 0.95
muon_learning_rate: 0.00036
muon_momentum: 0.95
muon_scale: unit_rms
max_grad_norm: 0
lr_scheduler: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 2000, decay_type: linear}
