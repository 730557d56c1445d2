# distilgpt2 on IMDB reviews, through every stage, sized for a CPU.
# maskgan train examples/recipes/distilgpt2_imdb.yaml --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
backbone: distilbert/distilgpt2
discriminator_backbone: copy
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 40
window_length: 48
dropout: 0.0  # the run sees no window twice
per_device_train_batch_size: 8
learning_rate: 2.0e-4
discriminator_learning_rate: 5.0e-5
generator_learning_rate: 3.0e-6
mle_steps: 300
discriminator_steps: 20
adversarial_steps: 20
logging_steps: 20
save_steps: 100

# The paper's adversarial stage, with no checks of quality.
reward: log_d
sharpness: 1.0
quality_steps: 0
keep_best: false
quality_sampling: policy  # as when docs/results.md was measured
