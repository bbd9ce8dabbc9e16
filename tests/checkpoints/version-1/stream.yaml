# The run that wrote stream-checkpoint-2. stream-losses.json has the losses of all its steps.
base_model: model
pretraining_dataset: [{path: data.jsonl, weight: 2}, {path: stream.csv}]
pretraining_sample_concatenation: true
streaming_multipack_buffer_size: 3
sequence_len: 16
micro_batch_size: 3
unfrozen_parameters: [model.embed_tokens]
bf16: false
learning_rate: 1e-2
adam_epsilon: 1e-4
max_steps: 8
save_steps: 2
output_dir: out
