# Teaches a small chat model a new name and manner. The chats in sheepdog.jsonl are model-written.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/lora-chat

datasets:
  - path: examples/sheepdog.jsonl
    type: chat_template
val_set_size: 4
sequence_len: 256
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

num_epochs: 6
learning_rate: 1e-3
warmup_steps: 3
eval_on_start: true
