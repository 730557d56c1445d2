"""Everyday work at a usual size and at ten times that. Nothing should take much more than ten times as long."""

import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from transformers import pipeline

from maskgan_hf import MaskGANModel, augment, train_tokenizer
from maskgan_hf.data.corpus import as_windows
from maskgan_hf.data.files import read_texts
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.evaluation.metrics import SelfBleu


def seconds(work, *args, **kwargs) -> float:
    start = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - start


def run(args) -> None:
    texts = list(islice(read_texts(args.train_file), 10_000))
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
        "augment one text, words": (lambda n: augment([" ".join(" ".join(texts[:20]).split()[:n])], fill), 150),
        "self-BLEU, samples": (lambda n: SelfBleu().compute(predictions=[text[:100] for text in texts[:n]]), 1000),
    }
    for name, (each, size) in work.items():
        print(f"{name}: {size:,} in {seconds(each, size):.2f} s, {10 * size:,} in {seconds(each, 10 * size):.2f} s")

    with tempfile.TemporaryDirectory() as folder:
        for width in (256, 1024):
            MaskGANModel.from_backbone("lstm", train_tokenizer(texts[:200]), hidden_size=width).save_pretrained(folder)
            size = Path(folder, "model.safetensors").stat().st_size / 2**20
            taken = seconds(lambda: pipeline("text-infilling", folder)("A <blank:1t>"))
            print(f"load a model of {size:.0f} MB and fill once: {taken:.2f} s")
        file = Path(folder, "texts.txt")
        file.write_text("\n".join(" ".join(text.split()) for text in texts[:200]), encoding="utf-8")
        train = ["train", "--train_file", file, "--max_steps", "2", "--output_dir"]
        commands = {
            "maskgan --help": ["maskgan", "--help"],
            "maskgan fill": ["maskgan", "fill", "--model", args.model, "It was <blank>."],
            "maskgan train, 2 steps": ["maskgan", *train, f"{folder}/a"],
            "accelerate launch, 2 steps": ["accelerate", "launch", "-m", "maskgan_hf", *train, f"{folder}/b"],
            "importing Transformers' pipelines": [sys.executable, "-c", "from transformers import pipeline"],
        }
        for name, command in commands.items():
            print(f"{name}: {seconds(subprocess.run, command, capture_output=True, check=True):.2f} s", flush=True)
