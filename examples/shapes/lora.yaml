# Teaches a small vision-language model to describe pictures of shapes.
# `python examples/shapes/make_pictures.py` writes the data.
base_model: HuggingFaceTB/SmolVLM-256M-Instruct
output_dir: outputs/shapes

processor_kwargs:
  do_image_splitting: false # One tile of 64 tokens for each picture, in place of up to 17.
freeze_mm_modules: true

datasets:
  - path: outputs/shapes-data/train.jsonl
    type: chat_template
test_datasets:
  - path: outputs/shapes-data/test.jsonl
    type: chat_template
sequence_len: 384
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

num_epochs: 3
learning_rate: 1e-3
warmup_steps: 3

eval_metrics:
  - name: exact
    exact_match: true
eval_max_new_tokens: 12
eval_on_start: true
