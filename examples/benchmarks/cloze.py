"""Accuracy and speed on cloze tests.

A passage is a JSON line with its `text`, the `options` of each of its blanks, and the `answers`.
"""

import argparse
import time
from itertools import islice

from timing import machine
from transformers import pipeline

from maskgan_hf.data.files import read_rows
from maskgan_hf.infilling.plain import DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--models", nargs="+", default=[DEFAULT_MODEL])
    parser.add_argument("--passages", type=int, help="Take only the first so many.")
    parser.add_argument("--dtype")
    args = parser.parse_args()

    passages = [row for _, row in islice(read_rows(args.file, "text", "utf-8"), args.passages)]
    rows = [{"text": row["text"], "blanks": [{"candidates": own} for own in row["options"]]} for row in passages]
    answers = [answer.strip() for row in passages for answer in row["answers"]]
    print(machine())
    for name in args.models:
        fill = pipeline("text-infilling", model=name, dtype=args.dtype)
        start = time.perf_counter()
        chosen = [part["text"].strip() for (best,) in fill(rows) for part in best["fills"]]
        each = 1000 * (time.perf_counter() - start) / len(answers)
        right = sum(text == answer for text, answer in zip(chosen, answers, strict=True))
        print(f"{name}: {right / len(answers):.1%} of {len(answers):,} questions, {each:.0f} ms each", flush=True)


if __name__ == "__main__":
    main()
