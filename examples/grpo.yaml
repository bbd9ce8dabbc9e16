# Teaches a small chat model to be brief, with a reward that a Python program gives.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/grpo

rl: grpo
trl:
  rewards:
    - command: [python3, examples/reward_command.py]
  num_generations: 8
  max_completion_length: 24

datasets:
  - path: examples/sheepdog.jsonl # The last reply of each chat is left out.

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

global_batch_size: 16
max_steps: 10
learning_rate: 3e-4
