"""How often augmenting a sentence changes a sentiment judge's label. The judge has no part in choosing variants."""

import argparse
import random
import re

from lexicon import Lexicon, labelled
from transformers import pipeline

from maskgan_hf import augment

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WORD = re.compile(r"\w+(?:['’]\w+)*")


def sentences(path: str, count: int) -> list[str]:
    """One of 8 to 30 words from each review."""
    chance, chosen = random.Random(0), []
    for text in labelled(path)[0]:
        if fitting := [part for part in re.split(r"(?<=[.!?])\s+|\n", text) if 8 <= len(part.split()) <= 30]:
            chosen.append(chance.choice(fitting))
    return chosen[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file", help="Labelled reviews, for the classifier that filters variants.")
    parser.add_argument("test_file")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--sentences", type=int, default=500)
    args = parser.parse_args()

    texts, lexicon = sentences(args.test_file, args.sentences), Lexicon(*labelled(args.train_file))
    fill, judge = pipeline("text-infilling", model=args.model), pipeline("text-classification", model=JUDGE)
    before = [row["label"] for row in judge(texts, batch_size=4)]
    guarded = {"protect": lexicon.strongest(300), "filter": lambda text, variant: lexicon.shift(text, variant) < 0.5}
    for name, settings in {"defaults": {}, "with a bag-of-words classifier": guarded}.items():
        made = augment(texts, fill, rate=0.15, **settings)
        after = judge(list(made["text"]), batch_size=4)
        flips = sum(row["label"] != before[source] for row, source in zip(after, made["source_row"]))
        changed = sum(map(len, made["edits"])) / sum(len(WORD.findall(texts[row])) for row in made["source_row"])
        print(f"{name}: {len(made)} variants, {changed:.1%} of words changed, {flips / len(made):.1%} flipped")
        for row in made.select(range(3)):
            print("   ", row["text"], [(edit["old"], edit["new"]) for edit in row["edits"]], flush=True)


if __name__ == "__main__":
    main()
