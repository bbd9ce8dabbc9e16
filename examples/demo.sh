#!/usr/bin/env bash
# Usage: demo.sh DROVER [--key value]...
# Fine-tunes a real model and shows its answers before and after. Without the Hub, pretrains a tiny model instead.
# Run it in the project's folder. The keys are passed on to training.
set -euo pipefail
drover=$1
shift

heading() { printf '\n== %s\n' "$1"; }

log=$(mktemp)
trap 'rm "$log"' EXIT

# Usage: answers MODEL_OR_CONFIG. Drover's log is shown only if it fails. An untrained model writes control characters.
answers() {
  for prompt in "${prompts[@]}"; do
    echo "> $prompt"
    "$drover" generate "$1" "${flags[@]}" --prompt "$prompt" 2>"$log" | tr -d '\000-\011\013-\037' ||
      { cat "$log" >&2; exit 1; }
  done
}

model=HuggingFaceTB/SmolLM2-135M-Instruct
heading "Loading $model"
if "$drover" generate "$model" --prompt Hello --max-new-tokens 1 >/dev/null; then
  name=lora-chat
  prompts=("Who are you?" "What is Drover?" "What is the capital of France?")
  flags=(--chat --max-new-tokens 48)
else
  heading "The Hub is out of reach, so this pretrains a tiny model on Drover's manual instead"
  name=pretrain-tiny
  prompts=("The model")
  flags=(--temperature 0.5 --max-new-tokens 160)
fi
config=examples/$name.yaml

heading "Before training"
answers "$config"

heading "drover train $config"
"$drover" train "$config" --overwrite "$@"

heading "After training"
answers "outputs/$name"

heading "Your turn"
echo "$drover generate outputs/$name ${flags[*]}"
