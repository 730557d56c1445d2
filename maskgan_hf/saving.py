"""What all networks share: how they are saved, uploaded, loaded and initialised."""

import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from safetensors import SafetensorError
from torch import nn
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers import initialization as init
from transformers.utils import cached_file

from .model_card import write_card

# A file of one line that imports the installed package, for programs that pass `trust_remote_code` and do not.
_LOADER = "modeling_maskgan"


class MaskGANPreTrainedModel(PreTrainedModel):
    main_input_name = "context"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    tokenizer: PreTrainedTokenizerBase | None = None  # if known, it is saved along with the weights

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        """As in Transformers, except that it reads only safetensors, and a missing weight is an error."""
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
        for network in model.children():
            if isinstance(network, MaskGANPreTrainedModel):
                network.name_or_path = model.name_or_path  # where its tokenizer is
        return (model, info) if output_loading_info else model

    def save_pretrained(self, save_directory: str | Path, *args: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        """As in Transformers, with the tokenizer and a model card, so that the folder is of use as it stands."""
        folder, repo_id = Path(save_directory), kwargs.pop("repo_id", None)
        hub = {name: kwargs.pop(name) for name in ("token", "private", "commit_message") if name in kwargs}
        names = {"AutoConfig": type(self.config).__name__, "AutoModel": type(self).__name__}
        self.config.auto_map = {auto: f"{_LOADER}.{name}" for auto, name in names.items()}
        super().save_pretrained(folder, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            loader = f"from maskgan_hf import {', '.join(names.values())}  # noqa: F401\n"
            (folder / f"{_LOADER}.py").write_text(loader, encoding="utf-8")
            if (tokenizer := tokenizer_of(self)) is not None:
                tokenizer.save_pretrained(folder)
            write_card(self, folder, repo_id)
        if push_to_hub:  # Transformers would upload a placeholder card, and whatever else has changed in the folder
            self.push_to_hub(repo_id or folder.name, **hub)

    def push_to_hub(self, repo_id: str, *, tags: list[str] | None = None, **settings: Any) -> Any:
        self.add_model_tags(tags or [])
        return upload(self, repo_id, **settings)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Does nothing. Transformers would copy this package's source into each save, which fails on subfolders."""

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.LSTM):
            for parameter in module.parameters():
                init.uniform_(parameter, -(module.hidden_size**-0.5), module.hidden_size**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.1)
        elif isinstance(module, nn.Linear):
            init.normal_(module.weight, std=getattr(module, "init_std", 0.02))
            if module.bias is not None:
                init.zeros_(module.bias)


def tokenizer_of(model: PreTrainedModel) -> PreTrainedTokenizerBase | None:
    """The one that the model was made or trained with, or else the one in the place that it was loaded from."""
    if (known := getattr(model, "tokenizer", None)) is not None or not model.name_or_path:
        return known
    try:
        if isinstance(model, MaskGANPreTrainedModel):
            cached_file(model.name_or_path, "tokenizer_config.json")
        return AutoTokenizer.from_pretrained(model.name_or_path)
    except OSError:
        return None


def upload(
    saved: Any, repo_id: str, *, private: bool | None = None, token: str | bool | None = None, **settings: Any
) -> Any:
    """Upload a fresh save of a model or a pipeline, and so no stray file. Takes the settings of `push_to_hub`."""
    hub = HfApi(token=token)
    repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if (revision := settings.get("revision")) and not revision.startswith("refs/pr"):
        hub.create_branch(repo_id, branch=revision, exist_ok=True)
    saving = {name: settings.pop(name) for name in ("state_dict", "max_shard_size") if name in settings}
    with tempfile.TemporaryDirectory() as folder:
        saved.save_pretrained(folder, repo_id=repo_id, **saving)
        return hub.upload_folder(repo_id=repo_id, folder_path=folder, **settings)
