"""Arguments, the trainer, its stages and the model card."""
