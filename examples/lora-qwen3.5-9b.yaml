# LoRA on the text model of Qwen3.5-9B within 24 GiB. Planned, not run:
#   drover plan examples/lora-qwen3.5-9b.yaml --device cuda
base_model: Qwen/Qwen3.5-9B
output_dir: outputs/lora-qwen3.5-9b

datasets:
  - path: examples/sheepdog.jsonl
sequence_len: 2048
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

memory_limit: 24GiB
micro_batch_size: 1
gradient_accumulation_steps: 4
num_epochs: 3
learning_rate: 2e-4
