# Teaches a small chat model to prefer a bark. The pairs in sheepdog-pairs.jsonl are model-written.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/dpo
rl: dpo
rl_beta: 0.1

datasets:
  - path: examples/sheepdog-pairs.jsonl
val_set_size: 4

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

micro_batch_size: 4
learning_rate: 2e-4
