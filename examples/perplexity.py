"""Perplexity of the true fills for several models, under the same default masks.

Figures compare only between models with the same tokenizer.
"""

import argparse
import tempfile
from itertools import islice

from transformers import AutoTokenizer, PrinterCallback, pipeline

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments
from maskgan_hf.data.files import read_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("models", nargs="+", help="Saved models, or plain T5 checkpoints.")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--window_length", type=int, default=48)
    args = parser.parse_args()

    texts = list(islice(read_texts(args.file), args.rows))
    for name in args.models:
        generator = pipeline("text-infilling", model=name).filler.generator
        generator.config.window_length = args.window_length
        with tempfile.TemporaryDirectory() as folder:
            trainer = MaskGANTrainer(
                MaskGANModel.from_generator(generator),
                MaskGANTrainingArguments(folder, disable_tqdm=True),
                processing_class=AutoTokenizer.from_pretrained(name),
            )
            trainer.remove_callback(PrinterCallback)
            print(f"{name}: {trainer.evaluate(texts)['eval_perplexity']:.2f}", flush=True)


if __name__ == "__main__":
    main()
