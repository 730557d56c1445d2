# The last two stages for the MaskMLE model of gain_imdb.yaml, with no checks, so that every update is kept.
# maskgan train examples/recipes/lstm_adversarial.yaml --model base/mle --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 30
windowing: stream
mask_strategy: contiguous
mask_rate: 0.5
mle_steps: 0
discriminator_steps: 60
adversarial_steps: 200
quality_steps: 0
keep_best: false
seed: 1  # so that it does not see the first run's windows in the same order
