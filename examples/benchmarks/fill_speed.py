"""Greedy fills of real sentences, from string to string: the pipeline against `generate()` on the same checkpoint.

Only sentences that both fill alike are timed, so that both write the same tokens.
"""

import argparse
import statistics
import time

from sentences import by_generate, by_pipeline, make_cases
from timing import machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    print(machine())
    cases = make_cases(args.file, 512, seed=0)
    outputs = by_pipeline(args.model, num_beams=1)(cases), by_generate(args.model)(cases)
    alike = [case for case, ours, theirs in zip(cases, *outputs) if ours == theirs]
    print(f"{len(alike)} of {len(cases)} sentences are filled alike")
    for batch_size, cases in ((1, alike[:48]), (32, alike)):
        ways = {
            "pipeline": by_pipeline(args.model, num_beams=1, batch_size=batch_size),
            "generate()": by_generate(args.model, batch_size=batch_size),
        }
        times = {name: [] for name in ways}
        for _ in range(args.repeats):  # in turns, so that a noisy machine slows both
            for name, run in ways.items():
                start = time.perf_counter()
                run(cases)
                times[name].append(time.perf_counter() - start)
        ours, theirs = (1000 * statistics.median(seconds) / len(cases) for seconds in times.values())
        print(
            f"batch {batch_size}: pipeline {ours:.1f} ms a sentence, generate() {theirs:.1f} ms, "
            f"{theirs / ours:.2f} times"
        )


if __name__ == "__main__":
    main()
