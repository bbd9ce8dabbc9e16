#!/usr/bin/env bash
# Usage: demo.sh DROVER [--key value]...
# Fine-tunes a real model and shows its answers before and after. Without the Hub, pretrains a tiny model instead.
# Run it in the project's folder. The keys are passed on to training.
set -euo pipefail
drover=$1
shift

heading() { printf '\n== %s\n' "$1"; }

# Usage: answers MODEL_OR_CONFIG [FLAG]... Drover's log is shown only if it fails.
answers() {
  local prompt answer log
  log=$(mktemp)
  for prompt in "${prompts[@]}"; do
    answer=$("$drover" generate "$@" --prompt "$prompt" --max-new-tokens "$longest" 2>"$log") || cat "$log" >&2
    printf '> %s\n%s\n' "$prompt" "${answer:?}"
  done
  rm "$log"
}

model=HuggingFaceTB/SmolLM2-135M-Instruct
heading "Loading $model"
if "$drover" generate "$model" --prompt Hello --max-new-tokens 1 >/dev/null; then
  name=lora-chat
  prompts=("Who are you?" "What is Drover?" "What is the capital of France?")
  longest=48
  chat=(--chat)
else
  heading "The Hub is out of reach, so this pretrains a tiny model on Drover's manual instead"
  name=pretrain-tiny
  prompts=("The model")
  longest=120
  chat=()
fi
config=examples/$name.yaml

heading "Before training"
before=$(answers "$config" "${chat[@]}")
echo "$before" | cat -v

heading "drover train $config"
"$drover" train "$config" --overwrite "$@"

heading "After training"
answers "outputs/$name" "${chat[@]}"

heading "Your turn"
echo "$drover generate outputs/$name ${chat[*]}"
