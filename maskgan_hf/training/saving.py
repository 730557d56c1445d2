"""What a run writes to disk and to the Hub."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers import Trainer

from .model_card import model_card

_SIGNS_OF_A_RUN = ("config.json", "*.safetensors", "checkpoint-*", "mle")


def check_output_dir(args: Any) -> None:
    folder = Path(args.output_dir)
    if folder.is_file():
        raise ValueError(f"output_dir {folder} is a file. Name a folder.")
    if not args.overwrite_output_dir and any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_RUN):
        raise ValueError(
            f"{folder} already holds a model or a run. Choose another output_dir, continue the run with "
            "resume_from_checkpoint, or replace it with overwrite_output_dir."
        )


class SavingMixin(Trainer):
    """Saves the model, its tokenizer and its card, and nothing else: no pickled arguments and no stray files."""

    data_name: str | None = None  # what the model card calls the training data

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        resume_from_checkpoint = resume_from_checkpoint or self.args.resume_from_checkpoint
        if not resume_from_checkpoint:
            check_output_dir(self.args)
            self.accelerator.wait_for_everyone()
            if self.args.should_save:  # a later resume must not pick up a checkpoint of the run that was replaced
                for stale in Path(self.args.output_dir).glob("checkpoint-[0-9]*"):
                    shutil.rmtree(stale)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def save_mle_model(self) -> None:
        """The generator as it is before any adversarial training, in `output_dir/mle`."""
        if self.args.should_save and self.schedule.steps["mle"]:
            self._write(self.model.generator, Path(self.args.output_dir) / "mle")

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        if self.args.should_save:
            self._write(self.model, Path(output_dir or self.args.output_dir), state_dict)

    def _write(self, model: Any, folder: Path, state_dict: dict[str, Any] | None = None, name: str | None = None) -> None:
        model.save_pretrained(folder, state_dict=state_dict)
        self.processing_class.save_pretrained(folder)
        (folder / "README.md").write_text(model_card(self, name), encoding="utf-8")

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # Tied weights are saved once, so their other names are always missing.
        if missing := sorted(set(load_result.missing_keys) - self.model.all_tied_weights_keys.keys()):
            raise ValueError(f"The checkpoint lacks {len(missing)} of this model's weights, such as {missing[0]}.")

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        if self.args.should_save:
            (Path(self.args.output_dir) / "README.md").write_text(model_card(self, self.hub_model_id), encoding="utf-8")

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Upload a fresh save. Always blocks, because that save is deleted afterwards."""
        if not self.is_world_process_zero():
            return None
        token = token or self.args.hub_token
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, **{name: kwargs[name] for name in kwargs.keys() & {"private"}})
        with tempfile.TemporaryDirectory() as folder:
            self._write(self.model, Path(folder), name=self.hub_model_id)
            return HfApi(token=token).upload_folder(
                repo_id=self.hub_model_id,
                folder_path=folder,
                commit_message=commit_message,
                revision=revision or self.args.hub_revision,
            )

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")
