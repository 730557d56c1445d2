"""Telling whether a checkpoint is from this very run, and taking up its weights and its optimizer."""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import torch
import xxhash
from datasets import IterableDataset
from transformers import PreTrainedTokenizerBase
from transformers.trainer import OPTIMIZER_NAME

from ..configuration import MaskGANConfig
from ..modeling import MaskGANModel
from ..saving import module_weights
from .arguments import MaskGANTrainingArguments
from .batches import Windows
from .logs import no_bars_for_weights
from .schedule import Schedule
from .sharding import load_optimizer_state, load_weights

_STAGES = "stages.json"
_RUN = "run.json"
_WINDOWS_OF_A_STREAM = 1000

# The settings that decide which weights a run ends with. Any other, such as save_steps, may change on resuming.
_SETTINGS = """
    seed data_seed bf16 fp16 dataloader_drop_last train_sampling_strategy
    optim optim_args adam_beta1 adam_beta2 adam_epsilon weight_decay lr_scheduler_type lr_scheduler_kwargs warmup_steps
    lm_learning_rate learning_rate generator_learning_rate discriminator_learning_rate critic_learning_rate
    generator_max_grad_norm discriminator_max_grad_norm critic_max_grad_norm discriminator_updates
    reward reward_weights gamma sharpness correct_frequencies returns baseline
    baseline_decay num_samples advantage_clip mle_weight
    windowing start_window_length mask_strategy mask_rate final_mask_rate mask_positions hint_rate
    label_column label_dropout keep_best metric_for_best_model greater_is_better
    quality_samples quality_sampling judge judge_steps
""".split()
_SHAPE = "hidden_size num_layers look_ahead dropout window_length lora_rank scored_tokens".split()
_DIGESTS = ("training data", "validation data", "tokenizer")


def describe_run(
    args: MaskGANTrainingArguments,
    tokenizer: PreTrainedTokenizerBase,
    train: Windows,
    validation: Windows | Mapping[str, Windows] | None,
    others: Mapping[str, object],
) -> dict[str, Any]:
    """What must stay the same when the run resumes, as JSON gives it back. The model is in its own config."""
    parts = list(validation.values()) if isinstance(validation, Mapping) else [validation]
    description = {
        **{name: getattr(args, name, None) for name in _SETTINGS},
        "batch size": args.whole_batch_size,
        "tokenizer": xxhash.xxh3_64_hexdigest(json.dumps(sorted(tokenizer.get_vocab().items())).encode()),
        "training data": _digest([train]),
        "validation data": _digest([part for part in parts if part is not None]),
        **others,
    }
    return json.loads(json.dumps(description, default=str))


def save_run(checkpoint: Path, description: Mapping[str, Any], schedule: Schedule) -> None:
    (checkpoint / _RUN).write_text(json.dumps(description, indent=2), encoding="utf-8")
    (checkpoint / _STAGES).write_text(json.dumps(schedule.planned), encoding="utf-8")


def saved_run(checkpoint: Path) -> dict[str, Any] | None:
    """None for a checkpoint of version 0.2."""
    path = checkpoint / _RUN
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None


def saved_stages(checkpoint: Path) -> dict[str, int]:
    return json.loads((checkpoint / _STAGES).read_text(encoding="utf-8"))


def refuse_another_run(checkpoint: Path, description: Mapping[str, Any], config: MaskGANConfig) -> None:
    saved_config = MaskGANConfig.from_pretrained(checkpoint)
    before = saved_run(checkpoint)
    if before is None:  # the card's settings are all that is known. Its sharpness was derived from the stages
        before = {name: value for name, value in saved_config.record.get("settings", {}).items() if name != "sharpness"}
    # Another model has other defaults and other windows too, which would hide the cause.
    changes = _changes(_describe_backbone(saved_config), _describe_backbone(config))
    changes = changes or _changes(_describe_shape(saved_config), _describe_shape(config))
    changes = changes or _changes(before, description)
    if changes:
        raise ValueError(
            f"{checkpoint} is from another run: {'; '.join(changes)}. To resume it, undo that. To train its weights "
            "further with the change, start a new run from them (--model)."
        )


def refuse_other_stages(checkpoint: Path, step: int, schedule: Schedule, ended_early: Mapping[Any, int]) -> None:
    """Stages still to come may change length. Those behind may not, or the step would fall in another stage."""
    planned = saved_stages(checkpoint)
    ends_then = accumulate(ended_early.get(stage, steps) for stage, steps in planned.items())
    ends_now = (steps.stop for steps in schedule.steps.values())
    is_moved = any(min(then, step) != min(now, step) for then, now in zip(ends_then, ends_now))
    if is_moved or any(schedule.planned[stage] != planned[stage] for stage in ended_early):
        lengths = ", ".join(f"{stage}_steps={steps}" for stage, steps in planned.items())
        raise ValueError(f"{checkpoint} is from a run with other stages. To resume it, use {lengths}.")


def load_model_state(checkpoint: Path, model: MaskGANModel) -> None:
    """The weights, and what the configs say that they have learned."""
    with no_bars_for_weights():
        saved = MaskGANModel.from_pretrained(checkpoint)
    if saved.generator.config.has_frequency_bias:
        model.generator.add_frequency_bias()
    if saved.search_generator is None:
        model.drop_search_generator()
    elif model.search_generator is None:
        model.keep_search_generator(saved.search_generator.state_dict(), saved.config.search_sharpness)
    weights, own = saved.state_dict(), model.state_dict()
    if model.discriminator.own_module is not None:
        of_module = module_weights(model.discriminator.own_module, checkpoint)
        weights |= {f"discriminator.own_module.{name}": tensor for name, tensor in of_module.items()}
    different = [name for name in own if name not in weights or weights[name].shape != own[name].shape]
    if different:
        raise ValueError(f"{checkpoint} is of another model: {len(different)} weights differ, such as {different[0]}.")
    load_weights(model, {name: weights[name] for name in own})
    model.generator.config.trained = saved.generator.config.trained
    model.generator.config.length_hints = saved.generator.config.length_hints
    model.discriminator.config.trained = saved.discriminator.config.trained
    model.critic.config.trained = saved.critic.config.trained


def load_optimizer(checkpoint: Path, optimizer: torch.optim.Optimizer) -> None:
    saved = torch.load(checkpoint / OPTIMIZER_NAME, "cpu", weights_only=True, mmap=True)
    # Each kind of optimizer has settings of its own, and the only sign of a user's own optimizer is those.
    if ("betas" in saved["param_groups"][0]) != ("betas" in optimizer.param_groups[0]):
        raise ValueError(f"{checkpoint} is from a run with another optimizer. To resume it, use that run's optim.")
    load_optimizer_state(optimizer, saved)


def _describe_backbone(config: MaskGANConfig) -> dict[str, Any]:
    networks = {"backbone": config.generator_config, "the discriminator's backbone": config.discriminator_config}
    # By its last part, since a folder may be named by another path.
    return {name: Path(network.base_model or network.family).name for name, network in networks.items()}


def _describe_shape(config: MaskGANConfig) -> dict[str, Any]:
    generator = config.generator_config
    return {name: getattr(generator, name) for name in _SHAPE} | {"labels": sorted(generator.label_ids)}


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    changed = [name for name in before if name in now and before[name] != now[name]]
    return [
        f"the {name} has changed"
        if name in _DIGESTS
        else f"{name} was {before[name]!r:.80} and is now {now[name]!r:.80}"
        for name in changed
    ]


def _digest(datasets: Sequence[Windows]) -> str:
    """Of all windows in their order, or of a stream's first."""
    digest = xxhash.xxh3_64()
    for windows in datasets:
        if isinstance(windows, IterableDataset):
            for row in islice(windows, _WINDOWS_OF_A_STREAM):
                digest.update(json.dumps([row["input_ids"], row["label"], *row["edges"]]).encode())
            continue
        for table in windows.with_format("arrow").iter(batch_size=100_000):
            tokens = table["input_ids"].combine_chunks()
            for column in (
                tokens.flatten(),
                tokens.value_lengths(),
                table["label"],
                table["edges"].combine_chunks().flatten(),
            ):
                digest.update(column.to_numpy().tobytes())
    return digest.hexdigest()
