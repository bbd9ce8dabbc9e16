# The third: PPO. The policy, its reference, the reward model and the value model are adapters on one copy of the base.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_model_dir: outputs/align-1-sft
output_dir: outputs/align-3-ppo

rl: ppo
trl:
  rewards:
    - model: outputs/align-2-reward
  max_completion_length: 16
  num_ppo_epochs: 2
  ptx_datasets:
    - path: examples/sheepdog.jsonl
  ptx_coef: 0.1
  ptx_batch_size: 1

datasets:
  - path: examples/sheepdog-pairs.jsonl # Only its prompts are read.

global_batch_size: 8
num_epochs: 2
learning_rate: 2e-4
