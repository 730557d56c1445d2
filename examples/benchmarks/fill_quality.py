"""Refill 1 to 3 blanks in held-out sentences. Count exact fills, unusable fills and changed contexts.

`generate:NAME` as a model runs a plain T5 checkpoint through `generate()`, as one would without this library.
"""

import argparse
import random
import re
import time

from timing import machine
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import maskgan_hf  # noqa: F401
from maskgan_hf.data.files import read_texts
from maskgan_hf.data.windows import SENTENCE_BREAK

WORD = re.compile(r"(?<!\S)[A-Za-z]+(?:'[a-z]+)?(?=[,.!?;:]?(?:\s|$))")


def make_cases(path: str, count: int, seed: int) -> list[tuple[list[str], list[str]]]:
    """One sentence of 8 to 30 words from each text, as its kept parts and the 1 to 3 words that each blank hides."""
    chance, cases = random.Random(seed), []
    for text in read_texts(path):
        sentences = [
            part for part in SENTENCE_BREAK.split(text) if 8 <= len(WORD.findall(part)) <= 30 and "<" not in part
        ]
        if not sentences:
            continue
        sentence = chance.choice(sentences)
        words = list(WORD.finditer(sentence))
        kept, fills, at = [], [], 0
        blanks = chance.randint(1, min(3, len(words) // 4))
        for zone in range(blanks):  # each blank has its own part of the sentence, and ends before that does
            start, stop = len(words) * zone // blanks, len(words) * (zone + 1) // blanks - (zone < blanks - 1)
            length = chance.randint(1, 3)
            first = chance.randint(start, stop - length)
            span = words[first].start(), words[first + length - 1].end()
            kept.append(sentence[at : span[0]])
            fills.append(sentence[slice(*span)])
            at = span[1]
        cases.append(([*kept, sentence[at:]], fills))
        if len(cases) == count:
            break
    return cases


def by_pipeline(name: str, counts: bool, options: dict):
    fill = pipeline("text-infilling", model=name, **options)

    def run(cases):
        prompts = []
        for kept, fills in cases:
            markers = [f"<blank:{len(text.split())}>" if counts else "<blank>" for text in fills]
            prompts.append("".join(text + marker for text, marker in zip(kept, [*markers, ""])))
        return [([part["text"] for part in best["fills"]], best["sequence"]) for best, *_ in fill(prompts)]

    return run


def by_generate(name: str, beams: int):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)

    def run(cases):
        outputs = []
        for start in range(0, len(cases), 32):
            batch = [kept for kept, _ in cases[start : start + 32]]
            prompts = [
                "".join(f"{text}<extra_id_{i}>" for i, text in enumerate(kept[:-1])) + kept[-1] for kept in batch
            ]
            tokens = model.generate(
                **tokenizer(prompts, padding=True, return_tensors="pt"), max_new_tokens=24, num_beams=beams
            )
            for kept, text in zip(batch, tokenizer.batch_decode(tokens)):
                found = [
                    re.search(rf"<extra_id_{i}>(.*?)(?=<extra_id|</s>|<pad>|$)", text) for i in range(len(kept) - 1)
                ]
                fills = [match[1].strip() if match else "" for match in found]
                outputs.append((fills, splice(kept, fills)))
        return outputs

    return run


def splice(kept: list[str], fills: list[str]) -> str:
    return "".join(text + fill for text, fill in zip(kept, [*fills, ""]))


def unusable(fill: str) -> bool:
    broken = re.search(r"<unk>|<extra_id|</?s>|<pad>|\ufffd|\s\s|^\s|\s$", fill)
    return bool(broken) or not any(map(str.isalnum, fill))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sentences", type=int, default=500)
    parser.add_argument("--num_beams", type=int, help="By default the pipeline's own, and 1 for generate().")
    parser.add_argument("--counts", action="store_true", help="Tell the pipeline each blank's length in words.")
    parser.add_argument("--show", type=int, default=0, help="Print the first so many outputs.")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    cases = make_cases(args.file, args.sentences, args.seed)
    print(f"{machine()}; {len(cases)} sentences, {sum(len(fills) for _, fills in cases)} blanks")
    for name in args.models:
        if name.startswith("generate:"):
            run = by_generate(name.removeprefix("generate:"), args.num_beams or 1)
        else:
            run = by_pipeline(name, args.counts, {"num_beams": args.num_beams})
        start = time.perf_counter()
        outputs = run(cases)
        seconds = time.perf_counter() - start
        pairs = [pair for (_, true), (fills, _) in zip(cases, outputs) for pair in zip(fills, true)]
        changed = sum(sequence != splice(kept, fills) for (kept, _), (fills, sequence) in zip(cases, outputs))
        print(
            f"{name}: exact {sum(fill == true for fill, true in pairs)}, "
            f"unusable {sum(unusable(f) for f, _ in pairs)}, "
            f"changed contexts {changed}, words a fill {sum(len(f.split()) for f, _ in pairs) / len(pairs):.2f}, "
            f"{len(cases) / seconds:.1f} sentences/s",
            flush=True,
        )
        for (kept, _), (fills, _) in zip(cases[: args.show], outputs):
            print("   ", splice(kept, [f"[{fill}]" for fill in fills]))


if __name__ == "__main__":
    main()
