# LoRA on GSM8K's word problems (Cobbe et al. 2021). Save grade_school_math/data/train.jsonl from
# github.com/openai/grade-school-math as gsm8k-train.jsonl in the working folder.
# Remove the first `max_samples` to train on all of it.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/lora-gsm8k

datasets:
  - path: gsm8k-train.jsonl
    skip: 50
    max_samples: 150
    type: &prompt
      field_instruction: question
      field_output: answer
      format: "Question: {instruction}\nAnswer:\n"
test_datasets:
  - path: gsm8k-train.jsonl
    max_samples: 50
    type: *prompt
sequence_len: 1024
sample_packing: true

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

learning_rate: 1e-3
warmup_steps: 3
eval_on_start: true
