"""What a checkpoint is, and how a setting is declared."""

import difflib
from copy import copy
from dataclasses import field, fields
from typing import Any

from transformers import PreTrainedConfig

from .quoting import printable

FORMAT_VERSION = 3
NO_TOKEN = -1
DEFAULT_GAMMAS = {"gain": 1.0, "log_d": 0.89, "vocabulary": 1.0, "none": 1.0}  # for each kind of reward


def setting(default: Any, help: str) -> Any:
    """A dataclass field that also becomes a command-line flag."""
    return field(default=default, metadata={"help": help})


class _VersionedConfig(PreTrainedConfig):
    format_version: int = FORMAT_VERSION
    record: dict[str, Any] = field(default_factory=dict)  # of its training, for the model card

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"This checkpoint has format version {self.format_version!r}, and this release of maskgan_hf reads "
                f"versions 1 to {FORMAT_VERSION}. Upgrade maskgan_hf."
            )
        self.format_version = FORMAT_VERSION  # each version only added fields, whose defaults are the earlier ways
        own = {setting.name for setting in fields(self)} - {setting.name for setting in fields(PreTrainedConfig)}
        for name in kwargs:  # Transformers would keep a misspelled key and use the default
            if close := difflib.get_close_matches(name, own, 1, 0.85):
                raise ValueError(f"{type(self).__name__} has no field {name}. Did you mean {close[0]}?")
        super().__post_init__(**kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Does nothing, as in `MaskGANPreTrainedModel`."""


class BackboneConfig(_VersionedConfig):
    """What the generator and the discriminator have in common. docs/models.md describes each field."""

    family: str = "lstm"
    vocab_size: int = 10_000
    hidden_size: int = 256
    window_length: int = 32

    reserved_ids: list[int] = field(default_factory=lambda: [0, 1, 2])
    blank_ids: list[int] = field(default_factory=lambda: [2])
    start_id: int = 1

    num_layers: int = 2
    dropout: float | None = 0.1
    look_ahead: bool = True

    base_model: str | None = None
    base_config: dict[str, Any] | None = None
    join_id: int | None = None
    hint_ids: list[int] = field(default_factory=list)
    prefix_ids: list[int] = field(default_factory=list)
    suffix_ids: list[int] = field(default_factory=list)
    lora_rank: int = 0
    reads_layout: bool = False
    scored_tokens: int = 4
    plain_calls: bool = False

    label_ids: dict[str, int] = field(default_factory=dict)
    tokenizer_digest: str | None = None

    trained: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        for name in ("hidden_size", "window_length", "num_layers", "scored_tokens"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if not 0 <= (self.dropout or 0) < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.dropout}.")
        super().__post_init__(**kwargs)

    @property
    def is_masked(self) -> bool:
        """A masked language model takes a pass for each token that it writes, and judges a text in one."""
        return self.family == "masked"

    def label_id(self, label: object) -> int:
        """The token that stands for a label, or NO_TOKEN for None."""
        if label is None:
            return NO_TOKEN
        if str(label) not in self.label_ids:
            names = printable(", ".join(self.label_ids))
            known = f"Its labels are {names}." if names else "Train with label_column."
            raise ValueError(f"this model does not know the label {str(label)!r:.60}. {known:.500}")
        return self.label_ids[str(label)]


class MaskGANGeneratorConfig(BackboneConfig):
    model_type = "maskgan_generator"
    base_config_key = "generator_config"

    length_hints: bool = False
    end_id: int | None = None
    sharpness: float = 1.0
    has_frequency_bias: bool = False
    beams_are_set: bool = False
    text_lengths: list[int] = field(default_factory=list)
    fill_defaults: dict[str, Any] = field(default_factory=lambda: {"num_beams": 4, "top_k": 50})


class MaskGANDiscriminatorConfig(BackboneConfig):
    model_type = "maskgan_discriminator"
    base_config_key = "discriminator_config"

    kind: str = "copy"
    scores_vocabulary: bool = False
    weight: float = 0.0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.kind not in ("copy", "ratio", "own"):
            raise ValueError(f"kind is {self.kind!r}; it must be copy, ratio or own.")
        super().__post_init__(**kwargs)

    @property
    def reads_text(self) -> bool:
        """And so has no use for the generator's tokens."""
        return self.kind != "copy"

    @property
    def reads_both_ways(self) -> bool:
        """Whether each of its logits has seen all of the fills."""
        return self.is_masked and not self.reads_text and not self.scores_vocabulary


class MaskGANCriticConfig(_VersionedConfig):
    model_type = "maskgan_critic"
    base_config_key = "critic_config"

    hidden_size: int = 256
    head_size: int = 128
    reward: str = "log_d"
    gamma: float = 0.89
    two_way_discriminator: bool = False
    trained: bool = True  # False for a fresh one beside a discriminator that can judge at once

    @property
    def reads_generator(self) -> bool:
        """Whether its states come from the generator. A discriminator that reads both ways has seen every action."""
        return self.reward == "none" or self.two_way_discriminator


class MaskGANConfig(_VersionedConfig):
    """The three networks. A discriminator left out copies the generator's shape, and a critic the discriminator's."""

    model_type = "maskgan"
    sub_configs = {
        "generator_config": MaskGANGeneratorConfig,
        "discriminator_config": MaskGANDiscriminatorConfig,
        "critic_config": MaskGANCriticConfig,
    }

    generator_config: Any = None
    discriminator_config: Any = None
    critic_config: Any = None
    search_sharpness: float | None = None  # that of the generator which is kept for searches, if one is

    def __post_init__(self, **kwargs: Any) -> None:
        if misplaced := sorted(kwargs.keys() & BackboneConfig.__annotations__.keys()):
            raise ValueError(f"{misplaced} describe one network. Pass them as MaskGANConfig(generator_config={{...}}).")
        self._convert("generator_config", {})
        shape = {name: copy(getattr(self.generator_config, name)) for name in BackboneConfig.__annotations__}
        self._convert("discriminator_config", shape | {"trained": False})
        critic = {"hidden_size": self.discriminator_config.hidden_size}
        if self.discriminator_config.is_masked or self.discriminator_config.reads_text:
            critic = {"hidden_size": self.generator_config.hidden_size, "two_way_discriminator": True, "gamma": 1.0}
        self._convert("critic_config", critic)
        super().__post_init__(**kwargs)

    def _convert(self, name: str, defaults: dict[str, Any]) -> None:
        given = getattr(self, name)
        if not isinstance(given, PreTrainedConfig):
            setattr(self, name, self.sub_configs[name](**defaults | (given or {})))
