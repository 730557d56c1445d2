"""The settings of a training run."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args, get_origin

from transformers import TrainingArguments

from ..configuration import DEFAULT_GAMMAS, setting
from ..networks import MaskGANGenerator
from .refusals import refuse_settings

NETWORKS = ("generator", "discriminator", "critic")


@dataclass
class MaskGANTrainingArguments(TrainingArguments):
    """`TrainingArguments` for all four stages. A setting left at None takes the value that suits the backbone."""

    lm_steps: int | None = setting(None, "Steps as a plain language model. Pretrained backbones skip them.")
    mle_steps: int | None = setting(None, "Steps of MaskMLE: cross-entropy on the hidden tokens.")
    discriminator_steps: int | None = setting(None, "Steps of discriminator and critic against a frozen generator.")
    adversarial_steps: int | None = setting(None, "Adversarial steps. Each updates the discriminator and the critic.")
    discriminator_updates: int = setting(1, "Update the generator on every k-th adversarial step.")
    max_steps: int = setting(-1, "Steps in all. The stages that have no count of their own share what is left.")
    num_train_epochs: float = setting(0.0, "Another way to give max_steps: as passes over the windows.")
    per_device_train_batch_size: int | None = setting(None, "Windows in a batch on each device.")
    per_device_eval_batch_size: int = setting(64, "Windows in an evaluation batch on each device.")

    lm_learning_rate: float = setting(3e-3, "The generator's peak rate as a language model.")
    learning_rate: float | None = setting(None, "The generator's peak rate in MaskMLE.")
    generator_learning_rate: float | None = setting(None, "The generator's rate in the adversarial stage.")
    discriminator_learning_rate: float | None = setting(None, "The discriminator's rate.")
    critic_learning_rate: float = setting(1e-3, "The critic's rate.")
    warmup_steps: float = setting(0.05, "Warm-up of the first two stages, each: steps, or below 1 a share of them.")
    weight_decay: float | None = setting(None, "AdamW's decay of weight matrices.")
    max_grad_norm: float = setting(1.0, "The gradient clip for each network on its own; 0 for none.")
    generator_max_grad_norm: float | None = setting(None, "The generator's clip, if not max_grad_norm.")
    discriminator_max_grad_norm: float | None = setting(None, "The discriminator's clip, if not max_grad_norm.")
    critic_max_grad_norm: float | None = setting(None, "The critic's clip, if not max_grad_norm.")

    reward: Literal["gain", "log_d", "vocabulary", "none"] = setting(
        "gain", "What a token adds to the discriminator's logit; log D; the gain of every token; or only reward_funcs."
    )
    reward_weights: list[float] | None = setting(None, "A weight for each of the trainer's reward_funcs.")
    gamma: float | None = setting(None, "How much a token answers for later rewards: 0 for none, 1 for all.")
    sharpness: float | None = setting(
        None, "Multiplies the generator's logits from the adversarial stage on; 1 for none."
    )
    correct_frequencies: bool | None = setting(
        None, "Give sharpened tokens their frequencies back, with no adversary. On unless there are reward_funcs."
    )
    returns: Literal["to_go", "sequence"] = setting("to_go", "Credit a token with rewards from it onward, or all.")
    baseline: Literal["critic", "moving_average", "leave_one_out", "none"] = setting(
        "critic", "What is subtracted from the return to lower the gradient's variance."
    )
    baseline_decay: float = setting(0.9, "How slowly the moving-average baseline follows the returns.")
    num_samples: int | None = setting(None, "Fills sampled for each context: 4 for leave_one_out, otherwise 1.")
    advantage_clip: float = setting(5.0, "Advantages are clipped to plus or minus this.")
    mle_weight: float = setting(0.0, "Add this much MaskMLE loss to adversarial updates, to stay near the start.")

    quality_steps: float = setting(0.2, "Adversarial steps between checks of quality; below 1 a share, 0 for none.")
    quality_samples: int | None = setting(
        None, "Validation windows that each check fills, and that weigh the discriminator."
    )
    quality_sampling: Literal["pipeline", "policy"] = setting(
        "pipeline", "Whether checks fill as the pipeline does, or from the bare policy."
    )
    judge: str | None = setting(None, "The language model that scores those fills. By default one is trained here.")
    judge_steps: int = setting(2000, "The most steps for training that judge.")
    stop_on_collapse: bool = setting(True, "End the run at a check that finds the generator collapsed.")
    keep_best: bool = setting(False, "End each stage with its best generator. The same as load_best_model_at_end.")

    label_column: str | None = setting(None, "Condition the generator and the discriminator on this column.")
    label_dropout: float = setting(0.1, "The share of windows shown no label, so that the model also fills with none.")
    text_column: str = setting("text", "The column that holds the text.")
    spans_column: str | None = setting(None, "A column of the character spans to hide, in place of random masks.")
    windowing: Literal["sentences", "stream", "first"] = setting(
        "sentences", "Windows of whole sentences, of all rows joined end to end, or of each row's start alone."
    )
    start_window_length: int | None = setting(None, "Grow windows from this length over the last two stages.")
    mask_strategy: Literal["mixed", "random", "contiguous", "spans", "fixed", "all"] = setting(
        "mixed", "Which tokens to hide. The mix trains every kind of blank that the pipeline takes."
    )
    mask_rate: list[float] = field(
        default_factory=lambda: [0.1, 0.5],
        metadata={"help": "The share of a window to hide, or a range to draw it from."},
    )
    final_mask_rate: list[float] | None = setting(None, "Move the rate to this one in a straight line over each stage.")
    mask_positions: list[int] | None = setting(None, "What the fixed strategy hides. Negative counts from the end.")
    hint_rate: float = setting(0.5, "The share of blanks told their length in words, where the model picks lengths.")

    overwrite_output_dir: bool = setting(False, "Replace the run that output_dir already holds.")
    resume_from_checkpoint: str | None = field(
        default=None,
        metadata={"help": "Continue from this checkpoint, or with no value the latest.", "nargs": "?", "const": "true"},
    )
    logging_steps: float = setting(100, "Steps between logs. The end of a stage is always logged.")
    logging_nan_inf_filter: bool = setting(False, "Log a non-finite loss as the recent average, which hides it.")
    save_total_limit: int | None = setting(2, "How many checkpoints to keep.")
    ddp_find_unused_parameters: bool | None = setting(True, "Must stay on: no stage trains every network.")
    remove_unused_columns: bool = setting(False, "Has no effect: the trainer keeps only windows of tokens.")

    def __post_init__(self) -> None:
        for name in ("mask_rate", "final_mask_rate"):
            if isinstance(rate := getattr(self, name), int | float):
                setattr(self, name, [rate])
        if self.num_samples is None:
            self.num_samples = 4 if self.baseline == "leave_one_out" else 1
        self._check()
        if self.gamma is None:
            self.gamma = DEFAULT_GAMMAS[self.reward]
        self.data_seed: int | None = self.seed if self.data_seed is None else self.data_seed
        self.metric_for_best_model: str = self.metric_for_best_model or "perplexity"
        if self.greater_is_better is None and self.metric_for_best_model.endswith("perplexity"):
            self.greater_is_better: bool | None = False
        self.keep_best = self.keep_best or self.load_best_model_at_end
        # The best weights are kept apart from the checkpoints, so saves need not line up with evaluations.
        self.load_best_model_at_end: bool = False
        super().__post_init__()
        self.load_best_model_at_end = self.keep_best
        refuse_settings(self)

    @property
    def n_gpu(self) -> int:
        """At most 1, since DataParallel cannot split a rollout. `accelerate launch` uses more GPUs."""
        return min(super().n_gpu, 1)

    @property
    def whole_batch_size(self) -> int:
        """Windows in one step, over all processes and accumulated batches."""
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def settled(self, generator: MaskGANGenerator, defaults: Mapping[str, float]) -> Self:
        """A copy for one run, with `defaults` for what was left open. Steps and sharpness are left to `plan`."""
        refuse_settings(self)  # again, for those that were set afterwards
        args = copy(self)
        clips = {f"{network}_max_grad_norm": self.max_grad_norm for network in NETWORKS}
        for name, value in {**defaults, **clips}.items():
            if getattr(args, name) is None and not name.endswith(("_steps", "sharpness")):
                setattr(args, name, value)
        args.keep_best = args.load_best_model_at_end = self.keep_best or self.load_best_model_at_end
        args.max_grad_norm = 0.0  # Trainer's own clip is over all networks, so the critic would shrink the generator
        args.ddp_find_unused_parameters = True
        args.enable_jit_checkpoint = False  # SIGTERM always saves a checkpoint
        args.remove_unused_columns = args.dataloader_pin_memory = False  # the loader gives windows, and no tensors
        args.accelerator_config = replace(self.accelerator_config, dispatch_batches=False)
        if not generator.backbone.learns_language_first:
            args.lm_steps = 0
        if not generator.backbone.can_checkpoint:
            args.gradient_checkpointing = args.activation_checkpointing = False
        return args

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))  # with the token, which __getstate__ would drop
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"hub_token": None}  # these arguments get pickled into files that people share

    def _check(self) -> None:
        for name, kind in MaskGANTrainingArguments.__annotations__.items():
            if get_origin(kind) is Literal and getattr(self, name) not in get_args(kind):
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be one of {', '.join(get_args(kind))}.")
        for (low, high), names in _BOUNDS.items():
            for name in names:
                value = getattr(self, name)
                if value is not None and not low <= value <= high:
                    limits = f"at least {low}" if high == math.inf else f"at least {low} and at most {high}"
                    raise ValueError(f"{name} is {value}; it must be {limits}.")
        for name in ("mask_rate", "final_mask_rate"):
            rate = getattr(self, name)
            if rate is not None and not (len(rate) in (1, 2) and 0 < rate[0] <= rate[-1] <= 1):
                raise ValueError(
                    f"{name} is {rate}; it must be one share, or a low and a high one, above 0 and at most 1."
                )
        if (self.mask_strategy == "fixed") != bool(self.mask_positions):
            raise ValueError("mask_strategy='fixed' and mask_positions go together. Give both or neither.")
        if self.baseline == "leave_one_out" and self.num_samples == 1:
            raise ValueError("The leave_one_out baseline compares samples, so num_samples must be at least 2.")


_BOUNDS = {
    (0, 1): ["gamma", "baseline_decay", "hint_rate", "label_dropout"],
    (0, math.inf): [
        "lm_steps",
        "mle_steps",
        "discriminator_steps",
        "adversarial_steps",
        "quality_steps",
        "lm_learning_rate",
        "learning_rate",
        "generator_learning_rate",
        "discriminator_learning_rate",
        "critic_learning_rate",
        "mle_weight",
        "advantage_clip",
    ],
    (0.1, math.inf): ["sharpness"],
    (1, math.inf): [
        "discriminator_updates",
        "num_samples",
        "start_window_length",
        "per_device_train_batch_size",
        "quality_samples",
        "judge_steps",
    ],
}
