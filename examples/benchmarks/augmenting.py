"""One variant of each sentence with 15% of its words refilled, on one thread."""

import random
import re

import torch
from sentences import make_cases, splice
from transformers import pipeline
from workers import Worker, medians

from maskgan_hf import augment


def by_augment(name: str, int8: bool):
    torch.set_num_threads(1)
    fill = pipeline("text-infilling", model=name, device="cpu", int8=int8)
    return lambda texts: len(augment(texts, fill))


def by_fill_mask():
    """All of a sentence's masks in one pass, each taking its likeliest other token."""
    torch.set_num_threads(1)
    fill = pipeline("fill-mask", model="distilbert/distilroberta-base", device="cpu", top_k=2)

    def vary(texts: list[str]) -> int:
        chance, prompts, hidden = random.Random(0), [], []
        for words in sorted(map(str.split, texts), key=len):
            chosen = sorted(chance.sample(range(len(words)), max(round(0.15 * len(words)), 1)))
            prompts.append(" ".join("<mask>" if at in chosen else word for at, word in enumerate(words)))
            hidden.append([words[at] for at in chosen])
        variants = []
        for prompt, old, offers in zip(prompts, hidden, fill(prompts, batch_size=32)):
            offers = [offers] if len(old) == 1 else offers
            new = [own[own[0]["token_str"].strip() == word]["token_str"].strip() for word, own in zip(old, offers)]
            variants.append(splice(re.split("<mask>", prompt), new))
        return len(variants)

    return vary


def run(args) -> None:
    texts = [splice(*case) for case in make_cases(args.test_file, 160, seed=1)]
    workers = {
        "augment": Worker(by_augment, args.model, False),
        "augment, int8": Worker(by_augment, args.model, True),
        "distilroberta fill-mask": Worker(by_fill_mask),
    }
    medians(workers, 1, texts[:4])
    for name, seconds in medians(workers, args.repeats, texts).items():
        print(f"{name}: {workers[name].result / seconds:.1f} sentences a second, {workers[name].megabytes:,.0f} MB")
