# The first of three runs from a model to an aligned one. The chats in sheepdog.jsonl are model-written.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/align-1-sft

datasets:
  - path: examples/sheepdog.jsonl
    type: chat_template
sequence_len: 256
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

num_epochs: 2
learning_rate: 1e-3
