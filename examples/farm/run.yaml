# Teaches a small model to turn a farmer's request into a function call. README.md here goes through it.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/farm

datasets:
  - path: examples/farm/train.jsonl
    type: chat_template
test_datasets:
  - path: examples/farm/test.jsonl
    type: chat_template
sequence_len: 256
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

learning_rate: 1e-3
warmup_steps: 3

eval_metrics:
  - name: exact
    exact_match: true
eval_max_new_tokens: 32
eval_on_start: true
