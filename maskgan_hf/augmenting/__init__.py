"""Mask-and-refill over a dataset, through the pipeline."""
