# The second control: the first one sharpened, with its frequencies corrected and no adversary. Its one step changes no weight.
# maskgan train examples/recipes/sharpened.yaml --model control --train_file train.jsonl.gz --validation_file valid.jsonl.gz --output_dir sharpened
max_validation_rows: 30
windowing: stream
mask_strategy: contiguous
mask_rate: 0.5
mle_steps: 0
discriminator_steps: 0
adversarial_steps: 1
generator_learning_rate: 0.0
sharpness: 1.75  # the LSTM's default; a pretrained backbone's is 1.5
quality_steps: 0
keep_best: false
