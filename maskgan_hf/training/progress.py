"""How far a run has come, beyond what `TrainerState` knows. Each checkpoint holds it."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from ..evaluation.measuring import Sampling
from ..modeling import MaskGANModel, Stage
from .arguments import NETWORKS
from .quality import best_check, checks_of
from .schedule import LIKELIHOOD_STAGES, Schedule

_PROGRESS = "progress.json"
_BEST = "best_generator.safetensors"


@dataclass
class Progress:
    # The model as it came to this run.
    start_sharpness: float
    start_records: dict[str, dict[str, Any]]

    # The stages that are over.
    ended_early: dict[Stage, int] = field(default_factory=dict)  # the steps that each such stage took
    kept_steps: dict[Stage, int] = field(default_factory=dict)  # how many of a stage's steps the generator has kept
    outcome: str = ""  # of the adversarial stage
    keeps_sharpening: bool = False  # whether the best generator is the sharpened one, before any adversarial update
    made_search_generator: bool = False  # in this run, and not in an earlier one

    # The stage that has begun and has not been closed.
    stage: Stage | None = None
    start_loss: float = 0.0
    best_score: float | None = None
    patience_used: list[int] = field(default_factory=list)  # by each EarlyStoppingCallback
    best_step: int | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # the generator's at `best_step`

    quality_sampling: Sampling | None = None  # if the checks so far were not made as the arguments say

    @classmethod
    def at_start(cls, model: MaskGANModel) -> Self:
        records = {network: getattr(model, network).config.record for network in NETWORKS}
        return cls(model.generator.config.sharpness, records | {"model": model.config.record or records["generator"]})

    @classmethod
    def load(cls, checkpoint: Path, model: MaskGANModel, schedule: Schedule) -> Self:
        if (checkpoint / _PROGRESS).is_file():
            progress = cls(**json.loads((checkpoint / _PROGRESS).read_text(encoding="utf-8")))
        else:
            progress = cls.at_start(model)
            progress._catch_up(checkpoint, schedule)
        if (checkpoint / _BEST).is_file():  # copied, since the file is mapped and its checkpoint will be deleted
            progress.best_weights = {name: tensor.clone() for name, tensor in load_file(checkpoint / _BEST).items()}
        return progress

    def save(self, checkpoint: Path) -> None:
        plain = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "best_weights"}
        (checkpoint / _PROGRESS).write_text(json.dumps(plain, indent=2), encoding="utf-8")
        if self.best_weights:
            save_file(self.best_weights, checkpoint / _BEST)

    def _catch_up(self, checkpoint: Path, schedule: Schedule) -> None:
        """For a checkpoint of version 0.2, which has no progress file. None of its stages ended early."""
        state = TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)
        self.stage = schedule.stage(state.global_step - 1)
        self.kept_steps = {
            stage: schedule.planned[stage]
            for stage in LIKELIHOOD_STAGES
            if stage != self.stage and schedule.steps[stage].stop <= state.global_step
        }
        checks = checks_of(state)
        if checks:
            self.quality_sampling = "policy"
        if checks and (checkpoint / _BEST).is_file():
            self.best_step = int(best_check(checks)["step"])
            if self.best_step == 0:
                with safe_open(checkpoint / _BEST, "pt") as file:
                    self.start_sharpness = float(file.metadata()["sharpness"])
