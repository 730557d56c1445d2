"""A contender in a process of its own."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

_built = {}


class Worker:
    """Calls `build(*args)` in a new process, and then the function that it gives."""

    def __init__(self, build: Callable, *args) -> None:
        self.pool = ProcessPoolExecutor(1, get_context("spawn"))
        self.pool.submit(_build, build, *args).result()
        self.result, self.seconds, self.megabytes = None, 0.0, 0.0

    def __call__(self, *args):
        self.result, self.seconds, self.megabytes = self.pool.submit(_call, *args).result()
        return self.result

    def __del__(self) -> None:
        self.pool.shutdown()


def medians(workers: dict[str, Worker], repeats: int, *args) -> dict[str, float]:
    times = {name: [] for name in workers}
    for _ in range(repeats):
        for name, worker in workers.items():
            worker(*args)
            times[name].append(worker.seconds)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _build(build: Callable, *args) -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()
    _built["work"] = build(*args)


def _call(*args) -> tuple[object, float, float]:
    start = time.perf_counter()
    result = _built["work"](*args)
    return result, time.perf_counter() - start, _peak_megabytes()


def _peak_megabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # There, getrusage would report the parent's peak if that was higher.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
