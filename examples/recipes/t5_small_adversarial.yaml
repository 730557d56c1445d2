# The last two stages for a tuned t5-small, with the paper's discriminator and no checks, so that every update is kept.
# maskgan train examples/recipes/t5_small_adversarial.yaml --model tuned/mle --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 10
per_device_train_batch_size: 8
discriminator_learning_rate: 3.0e-4
generator_learning_rate: 5.0e-5
mle_steps: 0
discriminator_steps: 20
adversarial_steps: 100
quality_steps: 0
keep_best: false
logging_steps: 20
seed: 1  # so that it does not see the first run's windows again
