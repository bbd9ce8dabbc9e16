# LoRA on gpt-oss-20b within 16 GiB. Its experts stay in MXFP4, as they are published. Planned, not run:
#   drover plan examples/lora-gpt-oss-20b.yaml --device cuda
base_model: openai/gpt-oss-20b
output_dir: outputs/lora-gpt-oss-20b

datasets:
  - path: examples/sheepdog.jsonl
    # For conversations with reasoning:
    # template_thinking_key: thinking
sequence_len: 1024
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true
# To adapt the experts too, on a larger GPU:
# lora_target_parameters: [experts.gate_up_proj, experts.down_proj]

memory_limit: 16GiB
micro_batch_size: 1
gradient_accumulation_steps: 4
num_epochs: 3
learning_rate: 2e-4
