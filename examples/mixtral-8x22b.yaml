# Mixtral 8x22B on C4, as MLPerf Training has it, on 256 devices of 80 GiB. Planned, not run:
#   drover plan examples/mixtral-8x22b.yaml --nnodes 32 --nproc 8 --device cuda
base_model: mistralai/Mixtral-8x22B-v0.1
output_dir: outputs/mixtral-8x22b

pretraining_dataset:
  - path: allenai/c4
    name: en
test_datasets:
  - path: allenai/c4
    name: en
    split: validation
    type: pretrain
    max_samples: 24567  # The whole split would cost more than the steps between two evaluations.
pretraining_sample_concatenation: true
sequence_len: 32768

pipeline_parallel_size: 4
dp_shard_size: 16
context_parallel_size: 4
expert_parallel_size: 8
memory_limit: 80GiB
bf16: true

global_batch_size: 256
max_steps: 250
learning_rate: 2e-5
lr_scheduler: constant_with_warmup
warmup_ratio: 0.25
weight_decay: 0.1
max_grad_norm: 1
expert_capacity_factor: 1.25
router_aux_loss_coef: 0.001

eval_steps: 6
target_eval_loss: 1.8
