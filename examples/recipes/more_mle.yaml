# The first control: more MaskMLE in place of the adversarial stage. Set mle_steps to take as long.
# maskgan train examples/recipes/more_mle.yaml --model base/mle --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir control
max_validation_rows: 30
windowing: stream
mask_strategy: contiguous
mask_rate: 0.5
hint_rate: 0.0
learning_rate: 4.0e-3
mle_steps: 1000
discriminator_steps: 0
adversarial_steps: 0
seed: 1  # so that it does not see the first run's windows in the same order
