"""Refill 1 to 3 blanks in held-out sentences. Count exact fills, unusable fills and changed contexts.

`generate:NAME` as a model runs a plain T5 checkpoint through `generate()`, as one would without this library.
"""

import argparse
import re
import time

from sentences import by_generate, by_pipeline, make_cases, splice
from timing import machine


def unusable(fill: str) -> bool:
    broken = re.search(r"<unk>|<extra_id|</?s>|<pad>|\ufffd|\s\s|^\s|\s$", fill)
    return bool(broken) or not any(map(str.isalnum, fill))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sentences", type=int, default=500)
    parser.add_argument("--num_beams", type=int, help="By default the pipeline's own, and 1 for generate().")
    parser.add_argument("--discriminator", help="A masked language model that chooses among the beams.")
    parser.add_argument("--dtype")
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
            run = by_pipeline(
                name, args.counts, num_beams=args.num_beams, discriminator=args.discriminator, dtype=args.dtype
            )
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
