"""Measures with transformers and peft the held-out loss of the adapter that examples/lora-gsm8k.yaml trains."""

import argparse
import json
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

HELD_OUT_RECORDS = 50
NOT_TRAINED = -100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", type=Path, help="the run's output_dir")
    parser.add_argument("data", type=Path, help="GSM8K's train.jsonl")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.adapter)
    model = AutoPeftModelForCausalLM.from_pretrained(options.adapter, dtype=torch.float32).eval()
    total_loss, total_targets = 0.0, 0
    for line in options.data.read_text(encoding="utf-8").splitlines()[:HELD_OUT_RECORDS]:
        record = json.loads(line)
        prompt = f"Question: {record['question']}\nAnswer:\n"
        encoding = tokenizer(prompt + record["answer"], return_offsets_mapping=True)
        ids = torch.tensor([[*encoding["input_ids"], tokenizer.eos_token_id]])
        prompt_tokens = sum(end <= len(prompt) for _, end in encoding["offset_mapping"])
        labels = ids.clone()
        labels[0, :prompt_tokens] = NOT_TRAINED
        targets = ids.numel() - prompt_tokens
        with torch.no_grad():
            total_loss += model(input_ids=ids, labels=labels, use_cache=False).loss.item() * targets
        total_targets += targets
    print(f"eval_loss: {total_loss / total_targets}\neval_tokens: {total_targets}")


if __name__ == "__main__":
    main()
