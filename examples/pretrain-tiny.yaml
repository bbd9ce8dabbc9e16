# Trains a model of 0.7M parameters from scratch on Drover's manual, a byte at a time. It needs no download.
base_model: examples/tiny-model
reinit_weights: true
output_dir: outputs/pretrain-tiny

datasets:
  - path: docs
    data_files: ["*.md"]
    type: completion
val_set_size: 0.05
sequence_len: 256

micro_batch_size: 4
max_steps: 600
learning_rate: 3e-3
warmup_steps: 20
weight_decay: 0.1
logging_steps: 50
eval_steps: 200
eval_on_start: true
