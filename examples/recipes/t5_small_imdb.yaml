# MaskMLE of t5-small on IMDB reviews, sized for a CPU. The t5_small_ recipes beside it go on from its model.
# maskgan train examples/recipes/t5_small_imdb.yaml --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir tuned
backbone: google-t5/t5-small
discriminator_backbone: copy  # which is not trained here
data_name: IMDB reviews (Maas et al. 2011)
max_validation_rows: 40
window_length: 48
dropout: 0.0  # the run sees no window twice
per_device_train_batch_size: 16
learning_rate: 3.0e-4
mle_steps: 500
discriminator_steps: 0
adversarial_steps: 0
logging_steps: 20
save_steps: 100
