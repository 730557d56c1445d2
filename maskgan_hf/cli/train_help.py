"""The help of `maskgan train`: the flags that most runs need, in groups, or all of them."""

import argparse
from dataclasses import MISSING, Field, fields
from enum import Enum
from functools import partial
from inspect import get_annotations
from typing import Any, Literal, get_args, get_origin

from ..configuration import DEFAULT_GAMMAS
from ..training import defaults
from ..training.arguments import MaskGANTrainingArguments
from ..training.run import DataArguments, ModelArguments

# Where the command differs from `MaskGANTrainingArguments`, whose users expect the last weights.
COMMAND_DEFAULTS = {"keep_best": True}

_USAGE = """maskgan train [recipe.yaml] --output_dir OUT
                     (--train_file FILE | --dataset_name NAME) [flags]"""
_DESCRIPTION = (
    "Train a MaskGAN through every stage. A recipe is a YAML file of flags, and flags override it. "
    "A switch also takes true or false."
)
_GROUPS = {
    "data": "train_file validation_file dataset_name text_column label_column spans_column encoding",
    "output": "output_dir overwrite_output_dir resume_from_checkpoint logging_steps save_total_limit",
    "model": "backbone discriminator_backbone model window_length lora_rank tokenizer vocab_size hidden_size",
    "stages": "lm_steps mle_steps discriminator_steps adversarial_steps max_steps",
    "masks": "mask_strategy mask_rate",
    "optimisation": "per_device_train_batch_size learning_rate generator_learning_rate bf16 seed",
    "adversarial stage": "reward sharpness judge keep_best",
}
_METAVARS = {int: "N", float: "X"}
_SUFFIX_METAVARS = {"file": "FILE", "dir": "OUT", "column": "COLUMN", "checkpoint": "[CHECKPOINT]"}


def format_help(every_flag: bool) -> str:
    declared = {
        setting.name: setting
        for arguments in (DataArguments, ModelArguments, MaskGANTrainingArguments)
        for setting in fields(arguments)
        if setting.init
    }
    groups = {title: names.split() for title, names in _GROUPS.items()}
    if every_flag:
        groups |= _remaining_groups(declared, shown={name for names in groups.values() for name in names})

    # This parser only lays the text out. The one that reads the flags has aliases, and no groups.
    page = argparse.ArgumentParser(
        usage=_USAGE,
        description=_DESCRIPTION,
        epilog=None if every_flag else "--help_all lists every flag, with those of Transformers' TrainingArguments.",
        formatter_class=partial(argparse.HelpFormatter, max_help_position=26),
        add_help=False,
    )
    for title, names in groups.items():
        group = page.add_argument_group(title)
        for name in names:
            _describe(group, declared[name])
    return page.format_help()


def _remaining_groups(declared: dict[str, Field[Any]], shown: set[str]) -> dict[str, list[str]]:
    owners = {
        "more on data": DataArguments,
        "more on the model": ModelArguments,
        "more on training": MaskGANTrainingArguments,
    }
    groups = {title: [name for name in get_annotations(owner) if name not in shown] for title, owner in owners.items()}
    listed = shown.union(*groups.values())
    groups["from TrainingArguments"] = [name for name in declared if name not in listed]
    return {title: [name for name in names if name in declared] for title, names in groups.items()}


def _describe(group: Any, setting: Field[Any]) -> None:
    text = setting.metadata.get("help", "").replace("%%", "%")
    if default := _default(setting):
        text += f" Default: {default}."
    kinds = get_args(setting.type) or (setting.type,)
    if bool in kinds:
        value: dict[str, Any] = {"action": "store_true"}
    else:
        value = {"metavar": _metavar(setting, kinds)}
    group.add_argument(f"--{setting.name}", help=text.replace("%", "%%"), **value)


def _metavar(setting: Field[Any], kinds: tuple[Any, ...]) -> str:
    if choices := _choices(setting, kinds):
        return "{" + ",".join(choices) + "}"
    suffix = setting.name.rpartition("_")[2]
    if suffix in _SUFFIX_METAVARS and str in kinds:
        return _SUFFIX_METAVARS[suffix]
    return _METAVARS.get(kinds[0], "VALUE")


def _choices(setting: Field[Any], kinds: tuple[Any, ...]) -> list[str]:
    if get_origin(setting.type) is Literal:
        return list(map(str, kinds))
    if isinstance(kinds[0], type) and issubclass(kinds[0], Enum):
        return [str(choice.value) for choice in kinds[0]]
    return list(map(str, setting.metadata.get("choices", ())))


def _default(setting: Field[Any]) -> str:
    """What a run uses if the flag is left out, or nothing if that is nothing."""
    name = setting.name
    if name == "gamma":
        return ", ".join(f"{gamma:g} for {reward}" for reward, gamma in DEFAULT_GAMMAS.items())
    lstm = (defaults.LSTM | defaults.LSTM_MODEL).get(name)
    pretrained = (defaults.PRETRAINED | defaults.PRETRAINED_MODEL).get(name)
    masked = defaults.MASKED.get(name, pretrained)
    if lstm is not None and masked != pretrained:
        return f"{_shown(lstm)} for the LSTM, {_shown(masked)} if masked, else {_shown(pretrained)}"
    if lstm is None and pretrained is not None:
        return _shown(pretrained)
    if lstm is not None and pretrained is not None:
        return f"{_shown(lstm)} for the LSTM, else {_shown(pretrained)}"
    if lstm is not None:
        return f"{_shown(lstm)} for the LSTM"
    value = setting.default if setting.default_factory is MISSING else setting.default_factory()
    value = COMMAND_DEFAULTS.get(name, value)
    return "" if value is False or value in (None, MISSING, -1) else _shown(value)


def _shown(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Enum):
        return str(value.value)
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    return str(value)
