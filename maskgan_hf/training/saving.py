"""What a run writes to disk and to the Hub."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from safetensors import SafetensorError
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import TrainOutput

from ..configuration import MaskGANConfig
from .callbacks import StopCallback, mark_trained
from .checkpoints import begin_checkpoint, check_same_stages, find_checkpoint, list_checkpoints, saved_step
from .model_card import model_card


class SavingMixin(Trainer):
    """Saves the model, its tokenizer and its card, and nothing else: no pickled arguments and no stray files."""

    data_name: str | None = None  # what the model card calls the training data

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = find_checkpoint(self.args, resume_from_checkpoint)
        if checkpoint:
            check_same_stages(Path(checkpoint), self.schedule)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            # Neither a torn checkpoint nor one of a replaced run may be resumed from, or kept in place of a good one.
            for folder in list_checkpoints(Path(self.args.output_dir)):
                if checkpoint is None or saved_step(folder) is None:
                    shutil.rmtree(folder)
            if checkpoint is None:
                shutil.rmtree(Path(self.args.output_dir) / "mle", ignore_errors=True)
        if checkpoint and (step := saved_step(Path(checkpoint)) or 0) >= self.args.max_steps:
            self._load_from_checkpoint(checkpoint)  # Trainer would take one step too many
            self.state = TrainerState.load_from_json(f"{checkpoint}/{TRAINER_STATE_NAME}")
            mark_trained(self, step)
            return TrainOutput(step, 0.0, {})
        with StopCallback(self) as stop:
            output = super().train(checkpoint, *args, **kwargs)
        stop.finish()
        if not self.state.global_step:
            raise ValueError(
                "The data did not fill one batch. Add text, lower the batch size or drop dataloader_drop_last."
            )
        return output

    def _load_best_model(self) -> None:
        super()._load_best_model()
        best = MaskGANConfig.from_pretrained(self.state.best_model_checkpoint)
        self.model.discriminator.config.trained = best.discriminator_config.trained
        self.model.generator.config.length_hints = best.generator_config.length_hints

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        folder = Path(self.args.output_dir) / f"checkpoint-{self.state.global_step}"
        try:
            if self.args.should_save:
                begin_checkpoint(folder, self.schedule)
            super()._save_checkpoint(*args, **kwargs)
        except (OSError, RuntimeError, SafetensorError) as error:
            raise OSError(
                f"Could not write {folder}; earlier checkpoints are whole. Is the disk full? {error}"
            ) from error

    def _save_rng_state(self, output_dir: str) -> None:
        """Every step seeds itself, so there is nothing to save."""

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Nor anything to load."""

    def save_mle_model(self) -> None:
        """The generator as it is before any adversarial training, in `output_dir/mle`."""
        if self.args.should_save:
            self._write(self.model.generator, Path(self.args.output_dir) / "mle")

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        if self.args.should_save:
            self._write(self.model, Path(output_dir or self.args.output_dir), state_dict)

    def _write(
        self, model: Any, folder: Path, state_dict: dict[str, Any] | None = None, name: str | None = None
    ) -> None:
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
