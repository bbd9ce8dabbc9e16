# QLoRA on the text model of Gemma 4 31B within 24 GiB. Planned, not run:
#   drover plan examples/qlora-gemma4-31b.yaml --device cuda
base_model: google/gemma-4-31B-it
output_dir: outputs/qlora-gemma4-31b

datasets:
  - path: examples/sheepdog.jsonl
sequence_len: 1024
sample_packing: true

adapter: qlora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

memory_limit: 24GiB
micro_batch_size: 1
gradient_accumulation_steps: 4
num_epochs: 3
learning_rate: 2e-4
