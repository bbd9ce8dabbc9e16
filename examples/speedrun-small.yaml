# The speedrun's model and optimizer at 0.8M parameters, on Drover's manual a byte at a time. It takes about a minute.
base_model: examples/nanogpt
overrides_of_model_config: {vocab_size: 257, n_embd: 128, n_head: 4, n_layer: 4}
tokenizer_config: examples/tiny-model
reinit_weights: true
output_dir: outputs/speedrun-small

pretraining_dataset:
  - path: docs/*.md
test_datasets:
  - path: README.md
    type: pretrain
pretraining_sample_concatenation: true
pretrain_multipack_attn: false
sequence_len: 256
eval_steps: 100
eval_on_start: true

global_batch_size: 8
max_steps: 300
logging_steps: 25
optimizer: muon
learning_rate: 0.0036
adam_beta2: 0.95
muon_learning_rate: 0.001
muon_scale: unit_rms
max_grad_norm: 0
lr_scheduler: warmup_stable_decay
lr_scheduler_kwargs: {num_decay_steps: 100, decay_type: linear}
