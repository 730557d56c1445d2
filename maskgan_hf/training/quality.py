"""Watching the adversarial stage on validation data: its quality and variety, collapse, and the best step."""

import math
import sys
from collections.abc import Sized
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from ..evaluation.judges import Judge, judge_of_texts, judged, load_judge, windows_needed
from ..evaluation.passages import bracketed, hold_out
from ..evaluation.sweep import HIGHEST, Point, Sampler, assess, bootstrap_weights, headline, resampled_headlines, sweep
from .sharding import load_weights, whole_weights

if TYPE_CHECKING:
    from .trainer import MaskGANTrainer

_BEST = "best_generator.safetensors"
_FEWEST_STEPS_BETWEEN = 50
_COLLAPSE = 2.0  # times the headline at the start
_SHOWN = 3
_FEWEST_WINDOWS = 50  # with fewer, nearly every bigram is distinct at any temperature
_IN_WHOLE_WORDS = {"contiguous": "phrase", "random": "spans"}  # the judge has its own tokens, and knows no half words


class QualityCallback(TrainerCallback):
    """Its findings are in the log history and its best weights in each checkpoint, so resuming changes nothing."""

    def __init__(self, trainer: "MaskGANTrainer") -> None:
        self.trainer = trainer
        self.best_weights: dict[str, Tensor] = {}
        self.best_sharpness = 1.0
        self.outcome = ""
        self.kept: dict[str, float] = {}  # the check of the generator that the run ended with

    @property
    def active(self) -> bool:
        trainer = self.trainer
        return bool(trainer.eval_dataset is not None and trainer.args.quality_steps and self.steps)

    @property
    def steps(self) -> range:
        return self.trainer.schedule.steps["adversarial"]

    @property
    def checks(self) -> list[dict[str, float]]:
        return [log for log in self.trainer.state.log_history if "quality_variety" in log]

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.active and state.global_step >= self.trainer.schedule.steps["discriminator"].start and not self.checks:
            self._check(control)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        done, every = state.global_step - self.steps.start, args.quality_steps
        every = every if every >= 1 else max(math.ceil(every * len(self.steps)), _FEWEST_STEPS_BETWEEN)
        if self.active and done > 0 and (done % int(every) == 0 or done == len(self.steps)):
            self._check(control)
            if self._collapse() and args.stop_on_collapse:
                control.should_training_stop = control.should_log = True
                control.should_save |= args.save_strategy != "no"

    def conclude(self) -> None:
        """Once the run is over: go back to the best generator if that is asked for, and say what happened."""
        if len(self.checks) < 2:
            if self.steps and self.trainer.args.keep_best:
                self._say("With no validation text to check it on, the adversarial stage may not have helped.")
            return
        start, best, self.kept = self.checks[0], self._best(self.checks), self.checks[-1]
        restoring = self.trainer.args.keep_best and self.best_weights
        if restoring:
            load_weights(self.trainer.model.generator, self.best_weights)
            self.trainer.model.generator.config.sharpness, self.kept = self.best_sharpness, best
        measure = "validation judge perplexity at the real text's variety"
        if _beats(self.kept, start):
            result = (
                f"The adversarial stage helped: it took {measure} from {_shown(start)} to {_shown(self.kept)}. "
                f"The generator is that of step {self.kept['step']:,}."
            )
        else:
            later = min(self.checks[1:], key=_score) if restoring else self.kept
            result = (
                f"The adversarial stage did not help: {measure} was {_shown(start)} before it and "
                f"{_shown(later)} at step {later['step']:,}. "
                + _doubt(later) * (_score(later) < _score(start))
                + ("The generator is the one from before it." if restoring else "Set keep_best to undo such a stage.")
            )
        self.outcome = " ".join(filter(None, [self._collapse(), result]))
        self._say(self.outcome)

    def save(self, checkpoint: Path) -> None:
        if self.best_weights:
            save_file(self.best_weights, checkpoint / _BEST, {"sharpness": str(self.best_sharpness)})

    def load(self, checkpoint: Path) -> None:
        if (checkpoint / _BEST).is_file():
            self.best_weights = {name: tensor.clone() for name, tensor in load_file(checkpoint / _BEST).items()}
            with safe_open(checkpoint / _BEST, "pt") as file:
                self.best_sharpness = float(file.metadata()["sharpness"])

    def _best(self, checks: list[dict[str, float]]) -> dict[str, float]:
        return min((check for check in checks if _beats(check, checks[0])), key=_score, default=checks[0])

    def _collapse(self) -> str:
        start, last = self.checks[0], self.checks[-1]
        if _score(last) <= _COLLAPSE * _score(start):
            return ""
        reason = (
            f"at the real text's variety its judge perplexity was over {_COLLAPSE:g} times its start's"
            if "quality_headline" in last
            else f"no temperature up to {HIGHEST:g} made its fills as varied as the real text"
        )
        return f"The generator collapsed at step {last['step']:,}: {reason}. Try a lower generator_learning_rate."

    def _check(self, control: TrainerControl) -> None:
        trainer, generator = self.trainer, self.trainer.model.generator
        trainer.model.eval()
        with torch.no_grad():
            figures = trainer.with_weights(generator, self._measure if trainer.args.process_index == 0 else dict)
        trainer.release_weights()
        if not (figures := broadcast_object_list([figures])[0]):
            return
        if trainer.args.keep_best and self._best([*self.checks, figures]) is figures:
            self.best_weights, self.best_sharpness = whole_weights(generator), generator.config.sharpness
        pending = control.should_log  # logging clears it
        trainer.log(figures)
        control.should_log = pending

    def _measure(self) -> dict[str, float]:
        if self._real is None:
            return {}
        real, sampler = self._real, Sampler(self.trainer.model, self.trainer.processing_class)
        latest = self.checks[-1].get("quality_temperature", 1.0) if self.checks else 1.0
        points = sweep(sampler, real, self._judge, [1.0, round(latest, 1)])
        own = next(point for point in points if point.temperature == 1.0)
        for passage in own.passages[:_SHOWN]:
            self._say(f"  {bracketed(passage)!r}")
        weights = bootstrap_weights(len(real.passages), seed=0, resamples=200)
        figures = {
            "windows": len(real.passages),
            "margin": math.expm1(2 * np.log(resampled_headlines(points, real, weights)).std()),
            "variety": own.variety / real.variety,
            "perplexity": sampler.perplexity(real.passages),
            **judged(own.losses),
            **dict(zip(("temperature", "headline"), headline(points, real) or ())),
        }
        return {f"quality_{name}": value for name, value in figures.items() if value is not None}

    @cached_property
    def _real(self) -> Point | None:
        trainer, windows = self.trainer, self.trainer.eval_dataset
        windows = next(iter(windows.values())) if isinstance(windows, dict) else windows
        strategy = _IN_WHOLE_WORDS.get(trainer.masker.strategy, trainer.masker.strategy)
        passages = hold_out(
            _spread(windows, trainer.args.quality_samples or 0), replace(trainer.masker, strategy=strategy), 0
        )
        passages = list(filter(Sampler(trainer.model, trainer.processing_class).can_fill, passages))
        return assess(passages, self._judge) if passages else None

    @cached_property
    def _judge(self) -> Judge:
        args = self.trainer.args
        if args.judge:
            return load_judge(args.judge, args.device)
        windows = _spread(self.trainer.train_dataset, windows_needed(args.judge_steps))
        texts = list(map(self.trainer.masker.vocabulary.decode, windows))
        return judge_of_texts(texts, args.judge_steps, args.seed + 1, args.device)

    def _say(self, message: str) -> None:
        if self.trainer.args.process_index == 0:
            tqdm.write(message)
            sys.stdout.flush()


def _score(check: dict[str, float]) -> float:
    headline = check.get("quality_headline", math.inf)
    return math.inf if math.isnan(headline) else headline


def _beats(check: dict[str, float], start: dict[str, float]) -> bool:
    return check["quality_windows"] >= _FEWEST_WINDOWS and _score(check) * (1 + check["quality_margin"]) < _score(start)


def _doubt(check: dict[str, float]) -> str:
    return f"On {check['quality_windows']:,} windows that could be chance; more validation text would tell. "


def _shown(check: dict[str, float]) -> str:
    return f"{_score(check):.1f}" if _score(check) < math.inf else "out of reach"


def _spread(windows: Any, count: int) -> list[list[int]]:
    """So many windows from all over a dataset, or from the start of a stream."""
    if not isinstance(windows, Sized):
        return [row["input_ids"] for row in islice(windows, count)]
    size = min(count, len(windows))
    return windows[[index * len(windows) // size for index in range(size)]]["input_ids"]  # type: ignore[index]
