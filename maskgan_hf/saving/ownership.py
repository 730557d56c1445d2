"""Which files of a folder we can show that we wrote, and which of the others stand in the way of a save."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import xxhash
from transformers import PreTrainedTokenizerBase
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME

from ..model_card import CARD_NAME, is_generated
from .discriminator import MODULE_NAME, TOKENIZER_NAME
from .tokenizer import TOKENIZER_FILES, holds_same_tokenizer

MANIFEST = ".maskgan-files.json"  # the digest of each file that we wrote in its folder

_TRAINER_STATE = "trainer_state.json"
_WEIGHTS = re.compile(r"model(?P<variant>\.[^.]+?)?(-\d{5}-of-\d{5})?\.(safetensors|bin)")
_WEIGHTS_INDEX = re.compile(r"model\.safetensors\.index(?P<variant>\.[^.]+)?\.json")
# Transformers would load an adapter on top of the weights.
_MODEL_FILES = {CONFIG_NAME, "modeling_maskgan.py", "adapter_config.json", TOKENIZER_NAME, MODULE_NAME}

# What a save may hold that has no manifest: one by version 0.2, or one downloaded from the Hub.
_UNLISTED_MODEL = {
    "model.safetensors",
    SAFE_WEIGHTS_INDEX_NAME,
    "modeling_maskgan.py",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    TOKENIZER_NAME,
    MODULE_NAME,
}
_UNLISTED_CHECKPOINT = {"stages.json", "optimizer.pt", "scheduler.pt", "scaler.pt", "best_generator.safetensors"}


class FolderFiles:
    """The files directly in a folder, as they are now. The folder need not exist."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = {path.name for path in folder.iterdir()} - {MANIFEST} if folder.is_dir() else set()
        self._digests = read_json(folder / MANIFEST)
        self._unlisted = set() if self._digests else _files_of_unlisted_save(folder)
        self._verdicts: dict[str, bool] = {}

    def is_ours(self, name: str) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = (self.folder / name).is_file() and self._recognises(name)
        return self._verdicts[name]

    def own(self) -> set[str]:
        return set(filter(self.is_ours, self.names))

    def digests(self, without: Collection[str]) -> dict[str, str]:
        """The manifest's entries for the files that stay when those are replaced or deleted."""
        staying = self.names.difference(without)
        listed = {name: self._digests[name] for name in staying if name in self._digests}
        return listed | {name: file_digest(self.folder / name) for name in staying & self._unlisted}

    def superseded_by(self, new_names: Collection[str]) -> set[str]:
        """The files that a save of these would replace, or that would be loaded with them or in their place."""
        superseded = self.names.intersection(new_names)
        if CONFIG_NAME in new_names:
            superseded |= self.names & _MODEL_FILES
        if not TOKENIZER_FILES.isdisjoint(new_names):
            superseded |= self.names & TOKENIZER_FILES
        variants = set(map(_weights_variant, new_names)) - {None}
        return superseded | {name for name in self.names if _weights_variant(name) in variants}

    def foreign(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if not self.is_ours(name)}

    def refuse(self, foreign: Collection[str], tokenizer: PreTrainedTokenizerBase | None) -> None:
        """Raise unless a model with this tokenizer can be saved beside these foreign files, which stay as they are."""
        in_the_way = set(foreign)
        if not (self.folder / CARD_NAME).is_dir():
            in_the_way.discard(CARD_NAME)
        if tokenizer is not None and in_the_way & TOKENIZER_FILES and holds_same_tokenizer(self.folder, tokenizer):
            in_the_way -= TOKENIZER_FILES
        if in_the_way:
            raise ValueError(
                f"{self.folder} already holds {', '.join(sorted(in_the_way))}, which maskgan_hf did not write or "
                "which has changed since. A save there would replace it or be mixed with it. Move it away, or choose "
                "another folder."
            )

    def _recognises(self, name: str) -> bool:
        path = self.folder / name
        if name == CARD_NAME:
            return is_generated(path.read_bytes())
        if name in self._unlisted:
            return True
        # `config.save_pretrained` and `Trainer.save_state` write these two with no entry in the manifest.
        if name == CONFIG_NAME and holds_our_config(self.folder):
            return True
        if name == _TRAINER_STATE and holds_our_config(self.folder) and "log_history" in read_json(path):
            return True
        return name in self._digests and self._digests[name] == file_digest(path)


def holds_our_config(folder: Path) -> bool:
    return str(read_json(folder / CONFIG_NAME).get("model_type")).startswith("maskgan")


def file_digest(path: Path) -> str:
    """It tells files apart and guards against no forger, so it can be a hash that keeps up with the disk."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def read_json(path: Path) -> dict[str, Any]:
    """Empty unless the file holds a JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _files_of_unlisted_save(folder: Path) -> set[str]:
    # Version 0.2 began a checkpoint with this file, so it marks even one that a kill left without a config.
    is_checkpoint = "adversarial" in read_json(folder / "stages.json")
    if is_checkpoint:
        return {CONFIG_NAME, _TRAINER_STATE, *_UNLISTED_MODEL, *_UNLISTED_CHECKPOINT}
    if holds_our_config(folder):
        shards = read_json(folder / SAFE_WEIGHTS_INDEX_NAME).get("weight_map", {}).values()
        return {*_UNLISTED_MODEL, *shards}
    return set()


def _weights_variant(name: str) -> str | None:
    """Such as ".fp16" for model.fp16.safetensors, "" for the usual weights, and None for any other file."""
    match = _WEIGHTS.fullmatch(name) or _WEIGHTS_INDEX.fullmatch(name)
    if match is None or name == "model.bin":  # which Transformers neither writes, deletes nor loads
        return None
    return match["variant"] or ""
