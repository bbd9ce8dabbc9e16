# Rewards right sums, so that the model of sft.yaml learns to use its calculator.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_model_dir: outputs/calculator-sft
output_dir: outputs/calculator

rl: grpo
trl:
  tools: [calculator.calculator] # The function `calculator` in calculator.py, beside this file.
  max_tool_calling_iterations: 1
  rewards:
    - last_number: answer
  num_generations: 8
  max_completion_length: 72

datasets:
  - path: outputs/sums/train.jsonl
test_datasets:
  - path: outputs/sums/test.jsonl
sequence_len: 64

eval_metrics:
  - name: accuracy
    last_number: answer
eval_on_start: true

global_batch_size: 16
max_steps: 10
learning_rate: 2e-4
