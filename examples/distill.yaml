# Teaches a base model the next-token distributions of its chat version.
base_model: HuggingFaceTB/SmolLM2-135M
tokenizer_config: HuggingFaceTB/SmolLM2-135M-Instruct # The same vocabulary, with a chat template.
output_dir: outputs/distill

teacher_model: HuggingFaceTB/SmolLM2-135M-Instruct
kd_loss: forward_kl
kd_on_policy: 0.25 # Every fourth step trains on the student's own samples.
trl:
  max_completion_length: 32

datasets:
  - path: examples/sheepdog.jsonl
    type: chat_template
val_set_size: 0.1
eval_on_start: true

global_batch_size: 8
max_steps: 24
learning_rate: 2e-4
warmup_steps: 2
