# The second: a reward model that prefers a bark. The pairs in sheepdog-pairs.jsonl are model-written.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/align-2-reward
reward_model: true
center_rewards_coefficient: 0.01

datasets:
  - path: examples/sheepdog-pairs.jsonl
val_set_size: 4

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

micro_batch_size: 4
num_epochs: 3
learning_rate: 5e-4
