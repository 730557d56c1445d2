"""How often augmenting a sentence changes a sentiment judge's label. The judge has no part in choosing variants."""

import argparse
import random
import re

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from maskgan_hf import augment
from maskgan_hf.data.files import read_texts

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLASSIFIER = "google-t5/t5-small"  # whose pretraining included telling sentiment
SURE = 2.0  # logits
WORD = re.compile(r"\w+(?:['’]\w+)*")


def sentences(path: str, count: int) -> list[str]:
    """One of 8 to 30 words from each review."""
    chance, chosen = random.Random(0), []
    for text in read_texts(path):
        if fitting := [part for part in re.split(r"(?<=[.!?])\s+|\n", text) if 8 <= len(part.split()) <= 30]:
            chosen.append(chance.choice(fitting))
    return chosen[:count]


def leaning():
    """A function from texts to how much likelier the classifier finds "positive" than "negative", in logits."""
    tokenizer, model = AutoTokenizer.from_pretrained(CLASSIFIER), AutoModelForSeq2SeqLM.from_pretrained(CLASSIFIER)
    positive, negative = tokenizer("positive negative").input_ids[:2]

    @torch.no_grad()
    def lean(texts: list[str]) -> list[float]:
        found, ordered = {}, sorted(texts, key=len)
        for batch in (ordered[at : at + 32] for at in range(0, len(texts), 32)):
            inputs = tokenizer([f"sst2 sentence: {text}" for text in batch], padding=True, return_tensors="pt")
            logits = model(**inputs, decoder_input_ids=inputs.input_ids[:, :1] * 0).logits[:, 0]
            found |= zip(batch, (logits[:, positive] - logits[:, negative]).tolist())
        return [found[text] for text in texts]

    return lean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--sentences", type=int, default=500)
    args = parser.parse_args()

    texts, lean = sentences(args.file, args.sentences), leaning()
    fill, judge = pipeline("text-infilling", model=args.model), pipeline("text-classification", model=JUDGE)

    def labels(texts: list[str]) -> list[str]:
        ordered = sorted(texts, key=len)
        verdicts = dict(zip(ordered, judge(ordered, batch_size=32)))
        return [verdicts[text]["label"] for text in texts]

    def report(name: str, made) -> None:
        sources = list(made["source_row"])
        flips = sum(label != before[source] for label, source in zip(labels(list(made["text"])), sources))
        changed = sum(map(len, made["edits"])) / sum(len(WORD.findall(texts[source])) for source in sources)
        print(f"{name}: {len(made)} variants, {changed:.1%} of words changed, {flips / len(made):.1%} flipped")

    before, sure = labels(texts), [abs(value) >= SURE for value in lean(texts)]
    report("defaults", augment(texts, fill))
    # The classifier's "label" is its leaning in steps of half a logit, so a variant must stay close to its source.
    made = augment(texts, fill, top_k=3, max_attempts=8, classifier=lambda rows: [value // 0.5 for value in lean(rows)])
    report("with the classifier", made)
    report("of those, where the classifier is sure of the source", made.filter(lambda row: sure[row["source_row"]]))
    for row in made.select(range(4)):
        print("   ", row["text"], [(edit["old"], edit["new"]) for edit in row["edits"]])


if __name__ == "__main__":
    main()
