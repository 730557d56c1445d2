# The adversarial stage for the model of t5_small_imdb.yaml, on long blanks, sized for a CPU.
# maskgan train examples/recipes/t5_small_imdb_adversarial.yaml --model first/mle --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 40
mask_strategy: contiguous
mask_rate: 0.5
hint_rate: 0.0
per_device_train_batch_size: 8
learning_rate: 2.0e-4
discriminator_learning_rate: 3.0e-4
generator_learning_rate: 5.0e-5
mle_steps: 0
discriminator_steps: 30
adversarial_steps: 150
quality_samples: 150
logging_steps: 15
