"""The page and the API of `maskgan serve`, as a Hugging Face Space. It also runs here, with `python app.py`."""

from transformers import pipeline

from maskgan_hf.serving import serve

serve(pipeline("text-infilling", model="google-t5/t5-small", discriminator="answerdotai/ModernBERT-base"))
