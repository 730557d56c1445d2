"""Token-by-token decoding: one loop, steered by a rollout in training and by a search in the pipeline."""
