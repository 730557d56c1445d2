"""`maskgan demo`: every stage on the prose of Python's own documentation."""

import shlex
import sys
import tempfile
import textwrap
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

from ..backbones import lengths_through
from ..collator import MaskGANDataCollator
from ..infilling.pipeline import TextInfillingPipeline
from ..loading import check_model_name
from ..modeling import MaskGANModel
from ..quoting import printable
from ..training.run import run_training
from . import display, train
from .parsing import Parser

BACKBONE = "google-t5/t5-small"

# Both are sized to end within five minutes on two cores.
_LSTM = (
    "--vocab_size 2000 --hidden_size 192 --num_layers 1 --dropout 0.3 --per_device_train_batch_size 32 "
    "--lm_learning_rate 8e-3 --learning_rate 4e-3 --lm_steps 600 --mle_steps 1200 --discriminator_steps 100 "
    "--adversarial_steps 100 --logging_steps 300"
)
_PRETRAINED = (
    "--window_length 40 --dropout 0 --per_device_train_batch_size 8 --learning_rate 5e-4 --mle_steps 100 "
    "--discriminator_steps 5 --adversarial_steps 3 --sharpness 1 --quality_samples 100 --logging_steps 50"
)
_JUDGED, _SHOWN = 24, 3
_PROMPTS = (
    "If the object is not <blank:1>, an exception is <blank:1>.",
    "This method should return <blank>.",
    "The value of <blank> is ignored.",
    "<blank> can be used to create a new class.",
    "A dictionary is <blank:3> of keys.",
    "The loop ends when <blank:2-6>.",
)


def paragraphs() -> list[str]:
    """Without code, tables, headings and repeats."""
    blocks = [block.split() for text in topics.values() for block in text.split("\n\n")]
    return list(dict.fromkeys(" ".join(words) for words in blocks if _is_prose(words)))


def main(argv: list[str]) -> None:
    parser = Parser(prog="maskgan demo", description="Train on Python's documentation. Takes the flags of train too.")
    parser.add_argument("--backbone", help=f"{BACKBONE} if it can be had, or else lstm, which needs no download.")
    parser.add_argument("--output_dir", help="By default a new folder here, maskgan-demo.")
    args, more = parser.parse_known_args(argv)
    backbone = args.backbone or _available_backbone()
    output = args.output_dir or _unused_folder()
    sizes = _LSTM if backbone == "lstm" else _PRETRAINED

    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "python-docs.txt"
        corpus.write_text("\n".join(paragraphs()), encoding="utf-8")
        flags = ["--train_file", str(corpus), "--backbone", backbone, "--output_dir", output, "--save_strategy", "no"]
        trainer = run_training(*train.parse([*flags, *sizes.split(), *more]))
    if not trainer.is_world_process_zero():
        return

    _show_verdicts(trainer.model.eval(), trainer.eval_dataset or trainer.train_dataset)
    _show_fills(TextInfillingPipeline(trainer.model, trainer.processing_class, device=trainer.args.device))
    if outcome := trainer.model.config.record.get("outcome"):
        print("What the run measured on text that it did not train on:\n")
        print(textwrap.fill(outcome, 100, initial_indent="  ", subsequent_indent="  "), end="\n\n")
    print(
        f"The model is saved in {output}. Use it from the shell:\n\n"
        f'  maskgan fill --model {shlex.quote(output)} "The function returns <blank>."\n\n'
        "or from Python:\n\n  import maskgan_hf\n  from transformers import pipeline\n"
        f'  fill = pipeline("text-infilling", model={output!r})\n  print(fill("The function returns <blank>."))'
    )


@torch.no_grad()
def _show_verdicts(model: MaskGANModel, windows: Any) -> None:
    """On the true fills of some windows, and on the generator's samples for the same blanks."""
    reward = model.discriminator_reward
    if reward is None or not model.discriminator.can_judge:
        return
    collator = MaskGANDataCollator(model, mask_strategy="phrase", mask_rate=0.2)
    masked: dict[str, Any] = collator(list(islice(windows, _JUDGED)))
    samples = model.sample(**masked)
    sides = []
    for batch in (samples.real, samples.filled):
        verdict = reward.judge(batch)
        chances = verdict.logits.gather(1, lengths_through(verdict.judged)[:, None] - 1).sigmoid()[:, 0].tolist()
        sides.append(list(zip(chances, collator.decode(batch, marks=("[", "]")))))
    pairs = list(zip(*sides))
    caught = sum(real[0] > sampled[0] for real, sampled in pairs)
    print(f"\nThe discriminator prefers the true fill to a sampled one in {caught} of {len(pairs)} texts. The first:\n")
    for pair in pairs[:_SHOWN]:
        for name, (chance, text) in zip(("true", "sample"), pair):
            print(f"  {name:<6} {chance:4.0%} real  {printable(_around_fill(text))}")
        print()


def _around_fill(text: str) -> str:
    start = max(text.find("[") - 30, 0)
    return " ".join(text[start : start + 85].split())


def _show_fills(fill: TextInfillingPipeline) -> None:
    print("The model's best fill of each prompt:\n")
    for prompt, (best,), (alone,) in zip(_PROMPTS, fill(_PROMPTS), fill(_PROMPTS, discriminator_weight=0)):
        print(f"  {prompt}\n  {display.bracketed(best)}")
        if alone["sequence"] != best["sequence"]:
            print(f"  The discriminator chose that over: {display.bracketed(alone)}")
        print()


def _is_prose(words: list[str]) -> bool:
    return len(words) >= 8 and sum(word.isalpha() for word in words) > 0.7 * len(words)


def _unused_folder() -> str:
    name, number = "maskgan-demo", 1
    while Path(name).exists():
        number += 1
        name = f"maskgan-demo-{number}"
    return name


def _available_backbone() -> str:
    try:
        check_model_name(BACKBONE)
    except OSError:
        print(f"{BACKBONE} cannot be downloaded, so the demo trains an LSTM from nothing.", file=sys.stderr)
        return "lstm"
    return BACKBONE
