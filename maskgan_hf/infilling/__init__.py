"""From prompts to filled text: the blank syntax, windows, options and the pipeline."""
