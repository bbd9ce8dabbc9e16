# Teaches the form of a tool call. `python examples/calculator/calculator.py` writes the data.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
chat_template_jinja: examples/calculator/template.jinja
output_dir: outputs/calculator-sft

datasets:
  - path: outputs/sums/sft.jsonl
    type: chat_template
sequence_len: 256

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

global_batch_size: 8
learning_rate: 1e-3
warmup_steps: 2
