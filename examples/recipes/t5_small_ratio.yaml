# The last two stages for a tuned t5-small, with ModernBERT as its discriminator, sized for a CPU that has bf16.
# maskgan train examples/recipes/t5_small_ratio.yaml --model tuned/mle --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir out
discriminator_backbone: answerdotai/ModernBERT-base
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 40
per_device_train_batch_size: 8
use_cpu: true
bf16: true
mle_steps: 0
discriminator_steps: 30
adversarial_steps: 40
sharpness: 1.5
quality_samples: 200
judge: distilbert/distilgpt2
logging_steps: 10
seed: 1  # so that it does not see the first run's windows again
