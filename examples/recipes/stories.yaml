# t5-small on blanks of its own: each row is a story with a <blank> for its third sentence, and that sentence in `fills`.
# maskgan train examples/recipes/stories.yaml --train_file rows.jsonl --output_dir out
backbone: google-t5/t5-small
discriminator_backbone: copy  # which is not trained here
data_name: the Story Cloze 2016 validation set (Mostafazadeh et al. 2016)
window_length: 80
mle_steps: 150
discriminator_steps: 0
adversarial_steps: 0
logging_steps: 50
