"""Everyday work at a usual size and at ten times that. Nothing should take much more than ten times as long."""

import argparse
import subprocess
import time
from itertools import islice

from timing import machine
from transformers import pipeline

from maskgan_hf import train_tokenizer
from maskgan_hf.data.corpus import as_windows
from maskgan_hf.data.files import read_texts
from maskgan_hf.data.vocabulary import Vocabulary


def seconds(work, *args, **kwargs) -> float:
    start = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="At least 10,000 texts.")
    parser.add_argument("--model", default="google-t5/t5-small")
    args = parser.parse_args()

    texts = list(islice(read_texts(args.file), 10_000))
    fill = pipeline("text-infilling", model=args.model)
    fill("A <blank> start.")

    def tokenise(rows: int) -> None:
        vocabulary = Vocabulary(train_tokenizer(texts[:rows]))
        as_windows(
            texts[:rows], vocabulary, length=32, windowing="sentences", separator=None, column="text", reserved=set()
        )

    work = {
        "train a tokenizer and cut windows, texts": (tokenise, 1000),
        "two blanks in a document, texts": (
            lambda n: fill(f"It was <blank>. {' '.join(texts[:n])} A <blank> end."),
            500,
        ),
        "blanks in one prompt": (lambda n: fill("We saw it again last week, and it was <blank:1>. " * n), 16),
        "words in one blank": (lambda n: fill(f"The film begins <blank:{n}>.", num_beams=1), 40),
        "beams": (lambda n: fill("The acting was <blank:2>, so we left.", num_beams=n, num_return_sequences=n), 20),
    }
    print(machine())
    for name, (run, size) in work.items():
        print(f"{name}: {size:,} in {seconds(run, size):.2f} s, {10 * size:,} in {seconds(run, 10 * size):.2f} s")
    for command in (["--help"], ["fill", "--model", args.model, "It was <blank>."]):
        taken = seconds(subprocess.run, ["maskgan", *command], capture_output=True, check=True)
        print(f"maskgan {command[0]}: {taken:.2f} s")


if __name__ == "__main__":
    main()
