"""The files of a discriminator that reads text: its own tokenizer, or the weights of a researcher's module."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import cached_file

TOKENIZER_NAME = "discriminator_tokenizer.json"
MODULE_NAME = "discriminator_module.safetensors"  # apart, since only its owner can make the module to load it into


def write_own_files(model: PreTrainedModel, folder: Path, weights: dict[str, Tensor]) -> None:
    """Takes the weights of a researcher's module out of `weights`."""
    prefix, discriminator = _find(model)
    if getattr(discriminator, "own_tokenizer", None) is not None:
        discriminator.own_tokenizer.save(str(folder / TOKENIZER_NAME), pretty=False)
    if getattr(discriminator, "module_weights", None) is not None:
        save_file(discriminator.module_weights, folder / MODULE_NAME)
    if getattr(discriminator, "own_module", None) is not None:
        prefix += "own_module."
        own = {name.removeprefix(prefix): weights.pop(name) for name in list(weights) if name.startswith(prefix)}
        save_file(
            {name: tensor.detach().cpu().contiguous().clone() for name, tensor in own.items()}, folder / MODULE_NAME
        )


def take_module(discriminator: Any, module: Any, name: str | Path) -> None:
    """Give a loaded discriminator the module that its saved weights are for."""
    module.load_state_dict(_for_module(module, discriminator.module_weights, name))
    discriminator.own_module, discriminator.module_weights = module.to(discriminator.device).eval(), None


def read_own_files(model: PreTrainedModel, name: str | Path, module: nn.Module | None, **location: Any) -> None:
    """`module` is to take the saved weights, and its place in the model."""
    _, discriminator = _find(model)
    kind = getattr(discriminator.config, "kind", None)
    if module is not None and kind != "own":
        raise ValueError(f"{name} was not saved with a module of your own as its discriminator. Drop discriminator=.")
    if kind == "ratio":
        path = cached_file(name, TOKENIZER_NAME, **location)
        try:
            discriminator.own_tokenizer = Tokenizer.from_file(path)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise OSError(f"{TOKENIZER_NAME} in {name} cannot be read: {error}") from error
    elif kind == "own":
        discriminator.module_weights = _read_module_weights(name, **location)
        if module is not None:
            take_module(discriminator, module, name)


def module_weights(module: nn.Module, name: str | Path) -> dict[str, Tensor]:
    return _for_module(module, _read_module_weights(name), name)


def _read_module_weights(name: str | Path, **location: Any) -> dict[str, Tensor]:
    """Copies, since the file is mapped and a later save may replace it."""
    return {key: tensor.clone() for key, tensor in load_file(cached_file(str(name), MODULE_NAME, **location)).items()}


def _for_module(module: nn.Module, saved: dict[str, Tensor], name: str | Path) -> dict[str, Tensor]:
    """The saved tensor for each of the module's own. A save under FSDP holds tied weights once."""
    own = module.state_dict(keep_vars=True)
    by_tensor = {id(own[key]): tensor for key, tensor in saved.items() if key in own and own[key].shape == tensor.shape}
    different = sorted(saved.keys() - own.keys()) + [key for key, tensor in own.items() if id(tensor) not in by_tensor]
    if different:
        raise ValueError(
            f"{name} was saved with another module: {len(different)} weights differ, as {different[0]} does."
        )
    return {key: by_tensor[id(tensor)] for key, tensor in own.items()}


def _find(model: PreTrainedModel) -> tuple[str, Any]:
    """The model's discriminator, or else the model itself, and the start of its weights' names."""
    return ("discriminator.", model.discriminator) if hasattr(model, "discriminator") else ("", model)
