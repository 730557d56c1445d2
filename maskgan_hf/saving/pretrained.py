"""What all networks share: how they are saved, uploaded, loaded and initialised."""

from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers import initialization as init

from ..backbones import LSTMLayer, check_one_device
from ..model_card import CARD_NAME, write_card
from .discriminator import read_own_files, write_own_files
from .hub import upload
from .tokenizer import attach_tokenizer, hub_location, load_tokenizer
from .whole import whole_save

# A file of one line that imports the installed package, for programs that pass `trust_remote_code` and do not.
_LOADER = "modeling_maskgan"
# The arguments that say what is written. The other arguments of a save are for the Hub.
_WRITING = (
    "state_dict",
    "tokenizer",
    "max_shard_size",
    "variant",
    "save_original_format",
    "save_peft_format",
    "safe_serialization",
)


class MaskGANPreTrainedModel(PreTrainedModel):
    main_input_name = "context"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    tokenizer: PreTrainedTokenizerBase | None = None  # if known, it is saved along with the weights

    @classmethod
    def from_pretrained(
        cls,
        name: Any,
        *args: Any,
        output_loading_info: bool = False,
        discriminator: nn.Module | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in Transformers, with the tokenizer too. It reads only safetensors, and a missing weight is an error.

        For a model that was saved with a module of your own, `discriminator` is a new one to load those weights into.
        """
        kwargs["use_safetensors"] = True
        try:
            model, info = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        except SafetensorError as error:
            raise OSError(f"The weights in {name} are damaged: {error}.") from error
        if missing := sorted(info["missing_keys"]):
            raise OSError(
                f"{name} is not a whole {cls.__name__}: {len(missing)} weights are missing, such as {missing[0]}. "
                "To start from another kind of model, use MaskGANModel.from_backbone."
            )
        check_one_device(model)
        if name is not None:
            read_own_files(model, name, discriminator, **hub_location(kwargs))
        # Now, and not when it is first needed: by then the folder or the branch may hold another model.
        tokenizer = None if name is None else load_tokenizer(name, model.config, **hub_location(kwargs))
        if tokenizer is not None:
            attach_tokenizer(model, tokenizer)
        return (model, info) if output_loading_info else model

    def save_pretrained(
        self,
        save_directory: str | Path,
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        """As in Transformers, with the tokenizer and a model card, and whole or not at all.

        `tokenizer=` names the tokenizer for a model that does not know its own. docs/saving.md has the rest.
        """
        if not self.should_save_on_this_rank(is_main_process):
            return
        folder, repo_id = Path(save_directory), kwargs.pop("repo_id", None)
        writing = _take_writing_arguments(kwargs)
        writing["state_dict"] = state_dict
        with whole_save(folder) as staging:
            write_model(self, staging, repo_id=repo_id, **writing)
        if push_to_hub:  # Transformers would upload a placeholder card, and whatever else has changed in the folder
            self.push_to_hub(repo_id or folder.resolve().name, card=folder / CARD_NAME, **writing, **kwargs)

    def push_to_hub(self, repo_id: str, *, tags: list[str] | None = None, **kwargs: Any) -> CommitInfo:
        """As in Transformers. `card=` names a README of your own, to upload in place of the generated one."""
        self.add_model_tags(tags or [])
        writing = _take_writing_arguments(kwargs)

        def write(folder: Path, full_repo_id: str) -> None:
            write_model(self, folder, repo_id=full_repo_id, **writing)

        return upload(write, repo_id, **kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Does nothing. Transformers would copy this package's source into each save, which fails on subfolders."""

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, LSTMLayer):
            for parameter in module.parameters():
                init.uniform_(parameter, -(module.hidden_size**-0.5), module.hidden_size**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.1)
        elif isinstance(module, nn.Linear):
            init.normal_(module.weight, std=getattr(module, "init_std", 0.02))
            if module.bias is not None:
                init.zeros_(module.bias)


def write_model(
    model: MaskGANPreTrainedModel,
    folder: Path,
    state_dict: dict[str, Tensor] | None = None,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    repo_id: str | None = None,
    **options: Any,
) -> None:
    """Write all the files of a save into an empty folder. `options` go to Transformers' `save_pretrained`."""
    if tokenizer is None:
        tokenizer = model.tokenizer
    if tokenizer is not None:
        attach_tokenizer(model, tokenizer)
        tokenizer.save_pretrained(folder)
    classes = {"AutoConfig": type(model.config).__name__, "AutoModel": type(model).__name__}
    model.config.auto_map = {auto: f"{_LOADER}.{name}" for auto, name in classes.items()}
    weights = dict(model.state_dict() if state_dict is None else state_dict)  # Transformers empties what it is given
    write_own_files(model, folder, weights)
    PreTrainedModel.save_pretrained(model, folder, state_dict=weights, **options)
    loader = f"from maskgan_hf import {', '.join(classes.values())}  # noqa: F401\n"
    (folder / f"{_LOADER}.py").write_text(loader, encoding="utf-8")
    write_card(model, folder, repo_id)


def save_card(model: MaskGANPreTrainedModel, folder: str | Path, repo_id: str | None = None) -> None:
    """Write the card alone, unless the folder has one of the user's own."""
    with whole_save(folder) as staging:
        write_card(model, staging, repo_id)


def _take_writing_arguments(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: kwargs.pop(name) for name in _WRITING if name in kwargs}
