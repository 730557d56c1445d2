"""The settings of an evaluation."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import torch

from ..configuration import setting
from ..data.windows import WINDOWINGS
from .filling import Sampling
from .sweep import HIGHEST, LOWEST

Strategy = Literal["phrase", "spans", "mixed", "contiguous", "random", "all"]


@dataclass
class EvaluationArguments:
    judge: str | None = setting(None, "A causal language model's name or folder. By default an LSTM is trained here.")
    judge_steps: int = setting(2000, "The most steps for training that LSTM.")
    num_samples: int = setting(2000, "The most held-out windows to fill.")
    temperatures: list[float] = field(
        default_factory=lambda: [0.8, 1.0, 1.2],
        metadata={"help": "Where each curve starts. It goes on until it has crossed the real text's variety."},
    )
    sampling: Sampling = setting("pipeline", "Fill as the pipeline does, or with the policy's plain samples.")
    num_candidates: int | None = setting(
        None, "Also let each discriminator choose among so many samples: 8, but 1, which skips that, if pretrained."
    )
    detector: str | None = setting(None, "An encoder, such as google-bert/bert-base-uncased, for a second detector.")
    mask_strategy: Strategy = setting("phrase", "What to hide. A phrase is one run of whole words.")
    mask_rate: float = setting(0.5, "The share of each window to hide.")
    spans_column: str | None = setting(None, "A column of the character spans to hide, for rows that have their own.")
    windowing: str | None = setting(None, "As in training, and by default as the first model was trained.")
    window_length: int | None = setting(None, "In the first model's tokens. By default the shortest of the models'.")
    mauve: bool = setting(False, "Also compute MAUVE, which needs the mauve extra.")
    seed: int = setting(0, "For masks, samples, the models trained here and the bootstrap.")
    device: str | None = setting(None, "Such as cpu or cuda:1. By default a GPU if there is one.")

    def __post_init__(self) -> None:
        temperatures = self.temperatures and all(LOWEST <= value <= HIGHEST for value in self.temperatures)
        checks = {
            "judge_steps": (self.judge_steps >= 1, "at least 1"),
            "num_samples": (self.num_samples >= 2, "at least 2"),
            "temperatures": (temperatures, f"from {LOWEST} to {HIGHEST}"),
            "sampling": (self.sampling in get_args(Sampling), f"one of {', '.join(get_args(Sampling))}"),
            "num_candidates": (self.num_candidates is None or 1 <= self.num_candidates <= 1000, "from 1 to 1,000"),
            "mask_strategy": (self.mask_strategy in get_args(Strategy), f"one of {', '.join(get_args(Strategy))}"),
            "mask_rate": (0 < self.mask_rate <= 1, "above 0 and at most 1"),
            "windowing": (self.windowing in (None, *WINDOWINGS), f"one of {', '.join(WINDOWINGS)}"),
            "window_length": (self.window_length is None or self.window_length >= 2, "at least 2"),
            "seed": (self.seed >= 0, "at least 0"),
        }
        for name, (valid, expected) in checks.items():
            if not valid:
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be {expected}.")

    def chosen_device(self) -> torch.device:
        if self.device is not None:
            return torch.device(self.device)
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
