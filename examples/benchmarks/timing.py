"""What the benchmarks share."""

import platform
import statistics
import time
from itertools import pairwise

import torch
import transformers
from transformers import TrainerCallback


class StepTimer(TrainerCallback):
    """Wall time from the end of one step to the end of the next, so that loading data counts too."""

    def __init__(self, warmup: int = 2) -> None:
        self.warmup, self.ends = warmup, []

    def on_step_end(self, args, state, control, **kwargs) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    @property
    def seconds(self) -> list[float]:
        return [end - start for start, end in pairwise(self.ends[self.warmup - 1 :])]


def matmul_rate(size: int = 2048, repeats: int = 15) -> float:
    """Median float32 FLOP/s of a large square product on the CPU."""
    left, right = torch.randn(2, size, size)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        left @ right
        times.append(time.perf_counter() - start)
    return 2 * size**3 / statistics.median(times)


def machine() -> str:
    return (
        f"{platform.machine()}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"torch {torch.__version__}, transformers {transformers.__version__}"
    )
