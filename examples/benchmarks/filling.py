"""Greedy fills of real sentences, from string to string, on one checkpoint.

Only sentences that the pipeline and `generate()` fill alike are timed, so that both write the same tokens.
"""

from functools import partial
from importlib.util import find_spec

from sentences import by_ctranslate2, by_generate, by_pipeline, make_cases
from workers import Worker, medians

WAYS = {
    "pipeline": partial(by_pipeline, num_beams=1),
    "generate()": by_generate,
    "pipeline, int8": partial(by_pipeline, num_beams=1, int8=True),
    **({"CTranslate2, int8": by_ctranslate2} if find_spec("ctranslate2") else {}),
}


def run(args) -> None:
    cases = make_cases(args.test_file, 512, seed=0)
    workers = {name: Worker(way, args.model) for name, way in WAYS.items()}
    for name, worker in workers.items():
        pairs = [pair for (_, true), (fills, _) in zip(cases, worker(cases, 32)) for pair in zip(fills, true)]
        print(f"{name}: {sum(fill == true for fill, true in pairs)} of {len(pairs)} fills exact")
    outputs = zip(cases, workers["pipeline"].result, workers["generate()"].result)
    alike = [case for case, ours, theirs in outputs if ours == theirs]
    print(f"{len(alike)} of {len(cases)} sentences are filled alike")
    for batch_size, timed in ((1, alike[:48]), (32, alike)):
        for name, seconds in medians(workers, args.repeats, timed, batch_size).items():
            figures = f"{1000 * seconds / len(timed):.1f} ms a sentence, {workers[name].megabytes:,.0f} MB"
            print(f"batch {batch_size}, {name}: {figures}", flush=True)
