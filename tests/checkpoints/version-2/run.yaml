# The run that wrote checkpoint-66, which holds only the last lines of metrics.jsonl.
# losses.json has the losses of all its steps.
base_model: model
datasets: [{path: data.jsonl}]
val_set_size: 2
eval_steps: 2
sample_packing: true
sequence_len: 64
unfrozen_parameters: [model.embed_tokens, model.layers.0.self_attn]
bf16: false
learning_rate: 1e-3
adam_epsilon: 1e-4
max_steps: 68
save_steps: 66
output_dir: out
