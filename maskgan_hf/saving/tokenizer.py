"""Finding a model's own tokenizer, and telling it from any other."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from ..configuration import BackboneConfig

# What `AutoTokenizer` reads from a folder that has a tokenizer.json.
TOKENIZER_FILES = frozenset(
    {
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
    }
)

_LOCATION = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "force_download", "proxies")
_VOCABULARIES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt", "spiece.model")
_DIGESTS: WeakKeyDictionary[PreTrainedTokenizerBase, dict[int, str]] = WeakKeyDictionary()  # by number of tokens


def hub_location(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those arguments of `from_pretrained` that say which files are meant, and how to get them."""
    return {name: arguments[name] for name in _LOCATION if arguments.get(name) is not None}


def load_tokenizer(
    name: str | Path, config: PreTrainedConfig | None = None, **location: Any
) -> PreTrainedTokenizerBase | None:
    """The tokenizer in a folder or a repository, or None if it has none. `config` spares reading the model's again."""
    # Given no files, `AutoTokenizer` would make up an empty tokenizer.
    if not any(_has_file(name, file, location) for file in _VOCABULARIES):
        return None
    try:
        return AutoTokenizer.from_pretrained(name, config=config, **location)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise OSError(f"The tokenizer in {name} cannot be read: {error}") from error


def tokenizer_of(model: PreTrainedModel) -> PreTrainedTokenizerBase | None:
    """The one that the model was made, trained or loaded with. For a plain model, the one that goes by its name."""
    if hasattr(model, "tokenizer"):
        return model.tokenizer
    return load_tokenizer(model.name_or_path) if model.name_or_path else None


def check_tokenizer(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Refuse another model's tokenizer. Any passes for a model whose config has no digest, such as a plain one."""
    if _readers(model):
        _check_digest(model, tokenizer, tokenizer_digest(tokenizer))


def attach_tokenizer(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Make it the tokenizer that the model is saved with, and the only one that it accepts from now on."""
    digest = tokenizer_digest(tokenizer)
    _check_digest(model, tokenizer, digest)
    for network in _readers(model):
        network.config.tokenizer_digest = digest
        network.tokenizer = model.tokenizer = tokenizer


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """Of which token has which id. It is remembered until the tokenizer gains a token."""
    known, size = _DIGESTS.setdefault(tokenizer, {}), len(tokenizer)
    if size not in known:
        known[size] = hashlib.sha256(json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()[:16]
    return known[size]


def holds_same_tokenizer(folder: Path, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the one in the folder turns every text into the same ids."""
    try:
        present = load_tokenizer(folder, trust_remote_code=False)  # or Transformers would stop to ask
    except OSError:
        return False
    return present is not None and _behaviour(present) == _behaviour(tokenizer)


def _check_digest(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, digest: str) -> None:
    if any(network.config.tokenizer_digest not in (None, digest) for network in _readers(model)):
        source = f" from {tokenizer.name_or_path}" if tokenizer.name_or_path else ""
        raise ValueError(
            f"The tokenizer{source} is not this model's: its {len(tokenizer):,} tokens differ from those that the "
            "model was made with. Use the tokenizer that was saved with the model, unchanged."
        )


def _behaviour(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    behaviour = {"vocabulary": tokenizer.get_vocab(), "special_tokens": tokenizer.special_tokens_map}
    if tokenizer.is_fast:
        steps = json.loads(tokenizer.backend_tokenizer.to_str())
        behaviour |= {step: steps[step] for step in ("normalizer", "pre_tokenizer", "model")}
    return behaviour


def _readers(model: PreTrainedModel) -> list[PreTrainedModel]:
    """The networks that read its tokens: the model itself, or its generators and a discriminator like them."""
    networks = [network for network in (model, *model.children()) if isinstance(network, PreTrainedModel)]
    networks = [network for network in networks if isinstance(network.config, BackboneConfig)]
    return [network for network in networks if not getattr(network.config, "reads_text", False)]


def _has_file(name: str | Path, file: str, location: Mapping[str, Any]) -> bool:
    try:
        return cached_file(name, file, **location) is not None
    except OSError:
        return False
