"""From files to batches: reading, tokenizers, windows, masks and layouts."""
