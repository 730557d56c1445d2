"""Everything that changes during a run, as a function of the step alone, so that resuming changes nothing."""

from collections.abc import Callable
from typing import Any, get_args

import torch
from transformers import get_scheduler

from ..modeling import Stage
from .arguments import MaskGANTrainingArguments

STAGES: tuple[Stage, ...] = get_args(Stage)


def stage_lengths(args: MaskGANTrainingArguments, defaults: dict[str, Any], total: int | None) -> dict[Stage, int]:
    """Each stage's own count if it has one. The others take their defaults, scaled to reach `total` if it is set."""
    given = {stage: getattr(args, f"{stage}_steps") for stage in STAGES}
    shares = {stage: defaults[f"{stage}_steps"] for stage, steps in given.items() if steps is None}
    if total is not None:
        left = total - sum(steps or 0 for steps in given.values())
        if left < 0 or (left and not any(shares.values())):
            raise ValueError(f"The stages' steps add up to {total - left}, but the run is to take {total}. Drop one.")
        whole = sum(shares.values()) or 1
        fewest = int(left >= 2 * len(shares))  # rounding should drop no stage
        largest = max(shares, key=lambda stage: shares[stage], default=None)
        shares = {stage: max(left * share // whole, min(share, fewest)) for stage, share in shares.items()}
        if largest:
            shares[largest] += left - sum(shares.values())
    lengths = given | shares
    if not any(lengths.values()):
        raise ValueError("Every stage has 0 steps. Give at least one of them some, such as mle_steps.")
    return lengths


class Schedule:
    """Steps count from 0, so step n is the one that takes `global_step` from n to n + 1."""

    def __init__(self, args: MaskGANTrainingArguments, lengths: dict[Stage, int]) -> None:
        self.args = args
        self.steps: dict[Stage, range] = {}
        self.total = 0
        for stage in STAGES:
            self.steps[stage] = range(self.total, self.total + lengths[stage])
            self.total += lengths[stage]
        self._shapes = {stage: self._shape(lengths[stage]) for stage in STAGES[:2] if lengths[stage]}

    def stage(self, step: int) -> Stage:
        return next(stage for stage, steps in self.steps.items() if min(max(step, 0), self.total - 1) in steps)

    def update(self, step: int) -> Stage:
        """The stage whose losses this step takes: between generator updates, that of the discriminator alone."""
        stage = self.stage(step)
        resting = stage == "adversarial" and (step - self.steps[stage].start + 1) % self.args.discriminator_updates
        return "discriminator" if resting else stage

    def learning_rate(self, network: str, step: int) -> float:
        stage = self.stage(step)
        if network == "generator" and stage in self._shapes:
            peak = self.args.lm_learning_rate if stage == "lm" else self.args.learning_rate
            return (peak or 0.0) * self._shapes[stage](step - self.steps[stage].start)
        return getattr(self.args, f"{network}_learning_rate")

    def mask_rates(self, step: int) -> tuple[float, float]:
        first, last = self.args.mask_rate, self.args.final_mask_rate or self.args.mask_rate
        steps = self.steps[self.stage(step)]
        along = (step - steps.start) / max(len(steps) - 1, 1)
        return first[0] + (last[0] - first[0]) * along, first[-1] + (last[-1] - first[-1]) * along

    def window_length(self, step: int, full: int) -> int:
        start, first = self.args.start_window_length, self.steps["discriminator"].start
        if start is None or step < first:
            return full
        return min(start + (full - start + 1) * (step - first) // max(self.total - first - 1, 1), full)

    def _shape(self, steps: int) -> Callable[[int], float]:
        """`lr_scheduler_type` over one stage, as a factor on its peak rate."""
        args, stand_in = self.args, torch.optim.SGD([torch.zeros(1)], lr=self.args.learning_rate or 1.0)
        warmup = args.get_warmup_steps(steps)
        scheduler = get_scheduler(args.lr_scheduler_type, stand_in, warmup, steps, args.lr_scheduler_kwargs)
        if not hasattr(scheduler, "lr_lambdas"):
            raise ValueError(
                f"lr_scheduler_type {args.lr_scheduler_type} does not follow the step. Use linear or cosine."
            )
        # Warm-up starts from zero, which would waste a step: all there is, in a stage of one.
        return lambda step: scheduler.lr_lambdas[0](step + (step < warmup)) if steps > 1 else 1.0
