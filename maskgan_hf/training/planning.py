"""How long each stage of a run is, and how far the generator is sharpened."""

import math
from collections.abc import Mapping, Sized

from ..modeling import Stage
from .arguments import MaskGANTrainingArguments
from .batches import Windows
from .logs import say
from .quality import FEWEST_WINDOWS
from .schedule import STAGES, Schedule

_STEPS_FOR_SHARPNESS = 100


def plan(
    args: MaskGANTrainingArguments,
    defaults: Mapping[str, float],
    windows: Windows | None,
    *,
    checked_windows: int,
    has_own_rewards: bool,
    start_sharpness: float,
) -> Schedule:
    """Also settles `max_steps` and the sharpening in `args`. `checked_windows` is how many each check fills."""
    total = _total_steps(args, windows)
    lengths = _stage_lengths(args, defaults, total)

    needs_judging = windows is not None and lengths["adversarial"] and args.keep_best and args.quality_steps
    if needs_judging and checked_windows < FEWEST_WINDOWS:
        problem = f"Judging the adversarial stage takes {FEWEST_WINDOWS} validation windows, not {checked_windows}."
        is_only_stage = lengths["adversarial"] == sum(lengths.values())
        if args.adversarial_steps is not None or total is not None or has_own_rewards or is_only_stage:
            say(args, f"{problem} So the run keeps what that stage does, though it may not help.")
        else:
            say(args, f"{problem} So that stage is left out. To run it, add validation text or set adversarial_steps.")
            lengths["adversarial"] = 0

    if args.sharpness is None:
        args.sharpness = _default_sharpness(defaults["sharpness"], lengths, start_sharpness)
    if args.correct_frequencies is None:
        args.correct_frequencies = not has_own_rewards
    args.max_steps = sum(lengths.values())
    return Schedule(args, lengths, start_sharpness)


def _total_steps(args: MaskGANTrainingArguments, windows: Windows | None) -> int | None:
    if args.max_steps > 0:
        return args.max_steps
    if not args.num_train_epochs:
        return None
    if not isinstance(windows, Sized):
        raise ValueError("num_train_epochs needs a dataset of known length. Give max_steps, or each stage's steps.")
    return math.ceil(args.num_train_epochs * math.ceil(len(windows) / args.whole_batch_size))


def _stage_lengths(
    args: MaskGANTrainingArguments, defaults: Mapping[str, float], total: int | None
) -> dict[Stage, int]:
    """Each stage's own count if it has one. The others take their defaults, scaled to reach `total` if it is set."""
    given = {stage: steps for stage in STAGES if (steps := getattr(args, f"{stage}_steps")) is not None}
    others = {stage: int(defaults[f"{stage}_steps"]) for stage in STAGES if stage not in given}
    if total is not None:
        left = total - sum(given.values())
        if left < 0 or (left and not any(others.values())):
            raise ValueError(f"The stages' steps add up to {total - left}, but the run is to take {total}. Drop one.")
        if any(others.values()):
            others = _share_out(left, others)
    lengths = given | others
    if not any(lengths.values()):
        raise ValueError("Every stage has 0 steps. Give at least one of them some, such as mle_steps.")
    return {stage: lengths[stage] for stage in STAGES}


def _share_out(steps: int, weights: dict[Stage, int]) -> dict[Stage, int]:
    shares = {stage: steps * weight // sum(weights.values()) for stage, weight in weights.items()}
    if steps >= 2 * len(weights):  # rounding should drop no stage
        shares = {stage: max(share, 1) if weights[stage] else 0 for stage, share in shares.items()}
    largest = max(weights, key=lambda stage: weights[stage])
    shares[largest] += steps - sum(shares.values())
    return shares


def _default_sharpness(full: float, lengths: Mapping[Stage, int], start_sharpness: float) -> float:
    """Less than `full` for a short adversarial stage, which has no time to win back the variety that it costs."""
    sharpness = round(full ** min(lengths["adversarial"] / _STEPS_FOR_SHARPNESS, 1), 2)
    return sharpness if lengths["mle"] else max(sharpness, start_sharpness)
