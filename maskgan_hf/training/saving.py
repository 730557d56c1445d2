"""What a run writes to disk and to the Hub."""

import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import TrainOutput

from ..configuration import MaskGANConfig
from ..model_card import write_card
from ..modeling import MaskGANModel
from .callbacks import StopCallback, mark_trained
from .checkpoints import begin_checkpoint, check_same_stages, find_checkpoint, list_checkpoints, saved_step
from .record import update_record
from .sharding import load_weights, whole_weights


class SavingMixin(Trainer):
    """Saves the model, its tokenizer and its card, and nothing else: no pickled arguments and no stray files."""

    data_name: str | None = None  # what the model card calls the training data

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = find_checkpoint(self.args, resume_from_checkpoint)
        if checkpoint:
            check_same_stages(Path(checkpoint), self.schedule)
            self.quality.load(Path(checkpoint))
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            # Neither a torn checkpoint nor one of a replaced run may be resumed from, or kept in place of a good one.
            for folder in list_checkpoints(Path(self.args.output_dir)):
                if checkpoint is None or saved_step(folder) is None:
                    shutil.rmtree(folder)
            if checkpoint is None:
                shutil.rmtree(Path(self.args.output_dir) / "mle", ignore_errors=True)
                if Path(self.args.output_dir, "config.json").exists():  # the card of the run that is being replaced
                    Path(self.args.output_dir, "README.md").unlink(missing_ok=True)
        if checkpoint and (step := saved_step(Path(checkpoint)) or 0) >= self.args.max_steps:
            self._load_from_checkpoint(checkpoint)  # Trainer would take one step too many
            self.state = TrainerState.load_from_json(f"{checkpoint}/{TRAINER_STATE_NAME}")
            mark_trained(self, step)
            output = TrainOutput(step, 0.0, {})
        else:
            with StopCallback(self) as stop:
                output = super().train(checkpoint, *args, **kwargs)
            stop.finish()
        if not self.state.global_step:
            raise ValueError(
                "The data did not fill one batch. Add text, lower the batch size or drop dataloader_drop_last."
            )
        if not (self.args.load_best_model_at_end and self.state.best_model_checkpoint):
            self.quality.conclude()
        update_record(self)
        return output

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)
        best = MaskGANConfig.from_pretrained(self.state.best_model_checkpoint)
        self.model.discriminator.config.trained = best.discriminator_config.trained
        for name in ("length_hints", "sharpness"):
            setattr(self.model.generator.config, name, getattr(best.generator_config, name))

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        folder = Path(self.args.output_dir) / f"checkpoint-{self.state.global_step}"
        try:
            if self.args.should_save:
                begin_checkpoint(folder, self.schedule)
                self.quality.save(folder)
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
        self._write(self.model.generator, Path(self.args.output_dir) / "mle")

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        self._write(self.model, Path(output_dir or self.args.output_dir))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self._save(output_dir)  # in every process, since each may hold a share of the weights
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def _write(self, model: Any, folder: Path) -> None:
        weights = self._to_save(model)
        if self.args.should_save:
            model.save_pretrained(folder, state_dict=weights)

    def _to_save(self, model: Any) -> dict[str, Any] | None:
        """Brings the configs up to date. Gives the weights, if the model does not hold them whole."""
        update_record(self)
        return whole_weights(model, keep=self.args.should_save) if self.sharded else None

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        saved = MaskGANModel.from_pretrained(checkpoint).state_dict()
        own = self.model.state_dict()
        if different := [name for name in own if name not in saved or saved[name].shape != own[name].shape]:
            raise ValueError(f"{checkpoint} is of another model: {len(different)} weights differ, as {different[0]}.")
        load_weights(self.model, {name: saved[name] for name in own})

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        update_record(self)
        if self.args.should_save:
            write_card(self.model, Path(self.args.output_dir), self.hub_model_id)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Upload a fresh save. Always blocks, because that save is deleted afterwards."""
        weights = self._to_save(self.model)
        if not self.is_world_process_zero():
            return None
        token = token or self.args.hub_token
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, **{name: kwargs[name] for name in kwargs.keys() & {"private"}})
        upload = {"commit_message": commit_message, "revision": revision or self.args.hub_revision}
        return self.model.push_to_hub(self.hub_model_id, token=token, state_dict=weights, **upload)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")
