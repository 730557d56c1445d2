"""Saves that are whole or absent, and that replace only files of our own. docs/saving.md states the promises."""

from .discriminator import module_weights, take_module
from .lock import is_locked_here, locked
from .ownership import FolderFiles, holds_our_config
from .pretrained import MaskGANPreTrainedModel, save_card, write_model
from .swap import link_or_copy, recover
from .tokenizer import attach_tokenizer, check_tokenizer, hub_location, load_tokenizer, tokenizer_of
from .whole import delete_own_files, whole_save

__all__ = [
    "FolderFiles",
    "MaskGANPreTrainedModel",
    "attach_tokenizer",
    "check_tokenizer",
    "delete_own_files",
    "holds_our_config",
    "hub_location",
    "is_locked_here",
    "link_or_copy",
    "load_tokenizer",
    "locked",
    "module_weights",
    "recover",
    "save_card",
    "take_module",
    "tokenizer_of",
    "whole_save",
    "write_model",
]
