"""The models that an evaluation compares."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..backbones import check_model_name
from ..infilling.pipeline import AutoModelForInfilling, as_filling_model
from ..saving import tokenizer_of
from .sweep import Sampler


class Contestant(NamedTuple):
    name: str
    sampler: Sampler
    logs: list[dict[str, float]]  # of its training, if its folder has them

    @property
    def has_discriminator(self) -> bool:
        return hasattr(self.sampler.model, "discriminator") and self.sampler.model.discriminator.config.trained


def load_contestants(models: Any, device: torch.device, seed: int) -> list[Contestant]:
    """From a model, a list of them or a dict by name. A run's folder on its own brings its `mle` model along."""
    if not isinstance(models, Mapping):
        models = list(models) if isinstance(models, Sequence) and not isinstance(models, str) else [models]
        if len(models) == 1 and isinstance(models[0], str | Path) and Path(models[0], "mle", "config.json").is_file():
            models.insert(0, Path(models[0], "mle"))
        names = (str(model) if isinstance(model, str | Path) else f"model {at}" for at, model in enumerate(models, 1))
        models = dict(zip(names, models))
    if not models:
        raise ValueError("Name at least one model to evaluate.")
    return [_load(name, model, device, seed) for name, model in models.items()]


def _load(name: str, model: Any, device: torch.device, seed: int) -> Contestant:
    logs = []
    if isinstance(model, str | Path):
        check_model_name(str(model))
        if (state := Path(model, "trainer_state.json")).is_file():
            logs = json.loads(state.read_text(encoding="utf-8"))["log_history"]
        model = AutoModelForInfilling.from_pretrained(str(model), dtype=torch.float32).to(device)
    if (tokenizer := tokenizer_of(model)) is None:
        raise ValueError(f"{name} has no tokenizer. Save one beside it, or set model.tokenizer.")
    return Contestant(name, Sampler(as_filling_model(model, tokenizer).eval(), tokenizer, seed), logs)
