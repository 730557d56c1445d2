# The paper's task on IMDB reviews with t5-small, at a size for one CPU core.
# maskgan train examples/recipes/gain_t5_small.yaml --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
backbone: google-t5/t5-small
discriminator_backbone: copy
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 30
window_length: 20
dropout: 0.0  # the run sees no window twice
windowing: stream
mask_strategy: contiguous
mask_rate: 0.5
hint_rate: 0.0
learning_rate: 4.0e-4
discriminator_learning_rate: 3.0e-4
generator_learning_rate: 5.0e-5
mle_steps: 250
discriminator_steps: 20
adversarial_steps: 250
judge: distilbert/distilgpt2
logging_steps: 20
save_steps: 250
quality_sampling: policy  # as when docs/results.md was measured
