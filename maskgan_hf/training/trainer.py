"""One `Trainer` run, with one optimizer, through all four stages. This file joins the parts to `Trainer`'s hooks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from datasets import IterableDataset
from torch import Tensor, nn
from transformers import (
    DefaultFlowCallback,
    PreTrainedTokenizerBase,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerState,
    get_constant_schedule,
)
from transformers.trainer import SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_utils import EvalLoopOutput, TrainOutput, denumpify_detensorize

from ..data.corpus import list_labels
from ..evaluation.judges import check_judge
from ..modeling import MaskGANModel
from ..saving import attach_tokenizer, save_card, tokenizer_of, whole_save
from ..step import Reinforce
from . import refusals, resuming
from .arguments import NETWORKS, MaskGANTrainingArguments
from .batches import Batches, Loaded, RepeatedStream, Windows, other_columns
from .default_call import DefaultCall
from .defaults import defaults_for
from .early_stopping import EarlyStopping
from .logs import StageProgress, Totals
from .output import Output, callback_states
from .planning import plan
from .probe import Probe
from .progress import Progress
from .quality import QualityChecks
from .record import Recorder
from .rewards import RewardFunction, RewardFunctions
from .schedule import LIKELIHOOD_STAGES
from .sharding import Weights, make_trainable
from .signals import SignalCallback
from .stages import StageCallback
from .update import UpdateCallback
from .validation import Validation

_COUNTED_WINDOWS = 20_000


class MaskGANTrainer(Trainer):
    """Datasets hold a text column or `input_ids`, or are lists of texts. The trainer cuts the windows and masks them.

    `processing_class` is the tokenizer. A model from a pretrained backbone can do without it. `reward_funcs` are
    called as in TRL, and what they give is added to the discriminator's reward.
    """

    args: MaskGANTrainingArguments
    model: MaskGANModel
    processing_class: PreTrainedTokenizerBase
    optimizer: Any
    lr_scheduler: Any
    state: TrainerState
    control: Any
    is_fsdp_enabled: bool

    data_name: str | None = None  # what the model card calls the training data

    def __init__(
        self,
        model: MaskGANModel | None = None,
        args: MaskGANTrainingArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        reward_funcs: RewardFunction | Sequence[RewardFunction] | None = None,
        **kwargs: Any,
    ) -> None:
        refusals.refuse_parameters(kwargs)
        given = MaskGANTrainingArguments("maskgan") if args is None else args
        if not isinstance(model, MaskGANModel) or not isinstance(given, MaskGANTrainingArguments):
            raise TypeError("MaskGANTrainer takes a MaskGANModel and MaskGANTrainingArguments.")
        tokenizer = tokenizer_of(model) if processing_class is None else processing_class
        if tokenizer is None:
            raise ValueError("Pass the model's tokenizer as processing_class.")
        config = model.generator.config
        defaults = defaults_for(model.config, given.reward)
        self.args = args = given.settled(model.generator, defaults)
        if args.judge:
            check_judge(args.judge)  # now, and not after hours of training
        _ready_model(model, args, tokenizer, train_dataset)

        self.batches = Batches(args, model.generator, tokenizer)
        columns = other_columns(train_dataset, args.text_column) if reward_funcs else []
        self.rewards = RewardFunctions(
            reward_funcs or (), args.reward_weights, columns, self.batches.vocabulary, config.label_ids
        )
        self.reinforce = Reinforce(**{setting.name: getattr(args, setting.name) for setting in fields(Reinforce)})
        windows = None
        if train_dataset is not None:
            windows = self.batches.windows(train_dataset, "The training data", carry=self.rewards.carried)
            if not config.trained:
                model.generator.count_tokens(row["input_ids"] for row in islice(windows, _COUNTED_WINDOWS))
        self.eval_dataset: Any = None
        validation = self._evaluation_windows(eval_dataset)
        if isinstance(validation, dict) and args.metric_for_best_model == "perplexity":
            args.metric_for_best_model = f"{next(iter(validation))}_perplexity"

        self.quality = self._quality_checks(model, tokenizer, windows, validation)
        self.schedule = plan(
            args,
            defaults,
            windows,
            checked_windows=len(self.quality.passages) if self.quality else 0,
            has_own_rewards=bool(self.rewards.functions),
            start_sharpness=config.sharpness,
        )
        # Beside the arguments, the model and the data, these must stay the same when the run resumes.
        self.identity: dict[str, object] = {"sharpness": given.sharpness, "reward_funcs": self.rewards.names}
        self.stages: StageCallback | None = None  # made by each call of `train`
        self.description: dict[str, Any] = {}  # likewise
        self.skips_seen_data = not args.ignore_data_skip
        self.steps_to_skip = 0  # of a stream

        kwargs["data_collator"] = Loaded  # which only wraps the rows: masks are drawn later, when the step is known
        super().__init__(
            model, args, train_dataset=windows, eval_dataset=validation, processing_class=tokenizer, **kwargs
        )
        self.model_accepts_loss_kwargs = True  # the loss is already divided by the count over all accumulated batches
        self.weights = Weights(model, self.accelerator)
        self.output = Output(args, self.weights)
        self.totals = Totals()
        self.update = UpdateCallback(model, self.accelerator, self.totals)
        self.early_stopping = EarlyStopping(self.callback_handler)
        self._refuse_what_cannot_work()
        if self.wants_sharding:
            self.weights.shard()
            self.model_wrapped = self.weights.root  # Trainer does not wrap a model that is wrapped already
        if self.pop_callback(ProgressCallback):
            self.add_callback(StageProgress(self.schedule))

    # Training

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        if self.train_dataset is None:
            raise ValueError("Training needs a train_dataset.")
        refusals.refuse_blind_early_stopping(self.args, self.callback_handler.callbacks)
        resume = resume_from_checkpoint or self.args.resume_from_checkpoint
        folder = self.output.folder
        with folder.claim(resume, self.args.overwrite_output_dir, self.processing_class) as checkpoint:
            progress, step = self._take_up(checkpoint)
            self.stages = stages = self._stage_callback(progress)
            if checkpoint is not None and step >= self.schedule.total:
                result = self._end_finished_run(checkpoint, stages)  # Trainer would take one step too many
            else:
                with (
                    SignalCallback(self.accelerator) as signals,
                    self._running([self.output, stages], [self.update, signals]),
                ):
                    result = super().train(None if checkpoint is None else str(checkpoint), *args, **kwargs)
            if not self.state.global_step:
                raise ValueError(
                    "The data did not fill one batch. Add text, lower the batch size or drop dataloader_drop_last."
                )
            if folder.is_replacing:  # the earlier run goes only when this one's model is whole
                self.output.save_model(folder.path, self.state)
        return result

    def get_train_dataloader(self) -> Any:
        loader = super().get_train_dataloader()
        if isinstance(self.train_dataset, IterableDataset):
            return RepeatedStream(loader, skip=self.steps_to_skip * self.args.gradient_accumulation_steps)
        return loader

    def get_batch_samples(
        self, epoch_iterator: Iterator[Loaded], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Any]], Tensor]:
        """The masked batches of one step, and their real blank tokens for each process."""
        samples, blank_tokens = [], 0
        for accumulated, loaded in enumerate(islice(epoch_iterator, num_batches)):
            masked = self.batches.for_training(loaded, self.schedule, self.state.global_step, accumulated)
            inputs: dict[str, Any] = masked.batch._asdict() | {"noise": masked.noise}
            inputs["context_lengths"] = masked.batch.context_lengths.numpy()  # Trainer moves tensors off the host
            if self.rewards.functions:
                inputs["rewards"] = [partial(self.rewards, masked.examples, loaded.columns(), self.state)]
            samples.append(inputs)
            blank_tokens += int(masked.batch.blanks.sum())
        count = self.accelerator.reduce(torch.tensor(float(blank_tokens), device=device), "sum")
        return samples, count.clamp(min=1) / self.args.world_size

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self.weights.release()
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        stage, blank_tokens = self.schedule.losses_of(self.state.global_step), inputs["blanks"].sum()
        count = blank_tokens.clamp(min=1) if num_items_in_batch is None else num_items_in_batch
        inputs = inputs | {"context_lengths": torch.as_tensor(inputs["context_lengths"])}
        inputs |= {"stage": stage, "count": count, "reinforce": self.reinforce}
        if self.weights.are_sharded:
            uses_discriminator = stage not in LIKELIHOOD_STAGES and self.args.reward != "none"
            used = self.model if uses_discriminator else self.model.generator
            output = self.weights.run(used, lambda: self.model(**inputs))
        else:
            output = model(**inputs)

        losses = {
            f"{name}_loss": torch.stack([loss.detach() * count, blank_tokens]) for name, loss in output.losses.items()
        }
        self.totals.add(losses | output.statistics)
        if "return" in output.statistics:
            self.update.returns.append(output.statistics["return"])
        return (output.loss, output) if return_outputs else output.loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and self.totals.pairs:
            logs |= self.totals.take_means(self.accelerator)
            if "network" in self.optimizer.param_groups[0]:  # and so not the user's own optimizer
                logs["learning_rate"] = self.schedule.learning_rate("generator", self.state.global_step - 1)
        super().log(logs, start_time)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        """With groups for each network, so that each has its own rate. Only matrices decay."""
        if self.optimizer is None:
            groups = []
            for network in NETWORKS:
                trained = [
                    parameter for parameter in getattr(self.model, network).parameters() if parameter.requires_grad
                ]
                matrices = [parameter for parameter in trained if parameter.ndim > 1]
                vectors = [parameter for parameter in trained if parameter.ndim <= 1]
                groups.append({"params": matrices, "network": network, "weight_decay": self.args.weight_decay})
                groups.append({"params": vectors, "network": network, "weight_decay": 0.0})
            kind, settings = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
            self.optimizer = kind([group for group in groups if group["params"]], **settings)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        """A stand-in: `StageCallback` sets the rates from the step, which a scheduler loses count of under fp16."""
        if self.lr_scheduler is None:
            self.lr_scheduler = get_constant_schedule(optimizer or self.optimizer)
        return self.lr_scheduler

    def create_accelerator_and_postprocess(self) -> None:
        """Takes FSDP out of Accelerate's hands. `sharding` says why."""
        super().create_accelerator_and_postprocess()
        if self.is_deepspeed_enabled:
            raise ValueError("DeepSpeed is not supported. For a large backbone, use FSDP or lora_rank.")
        is_asked_for = bool(self.args.fsdp) or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.wants_sharding = is_asked_for and self.args.world_size > 1
        if self.is_fsdp_enabled:
            self.is_fsdp_enabled = False
            self.accelerator.state.distributed_type = PartialState().distributed_type
            self.accelerator.state.fsdp_plugin = None

    def floating_point_ops(self, inputs: Any) -> int:
        """Not counted: Trainer's estimate would walk over all parameters at every step."""
        return 0

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if not isinstance(eval_dataset, str):  # the name of one of the trainer's own
            eval_dataset = self._evaluation_windows(eval_dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return super().get_test_dataloader(self._evaluation_windows(test_dataset))

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        with self.early_stopping.withheld():
            metrics = super().evaluate(eval_dataset, *args, **kwargs)
        if self.is_in_train and self.stages is not None and eval_dataset is None:
            self.stages.count_evaluation(self.state, self.control, metrics)
        return metrics

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        """The perplexity of the true fills. `predictions` holds the likeliest token at each hidden position."""
        predicts = not (self.args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only)
        validation = Validation(
            self.weights,
            self.batches,
            as_language_model=self.is_in_train and self.schedule.stage(self.state.global_step - 1) == "lm",
            predicts=predicts,
            preprocess=self.preprocess_logits_for_metrics,
        )
        self.callback_handler.eval_dataloader = dataloader
        for loaded in dataloader:
            validation.add(loaded)
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)

        metrics, predictions, label_ids = validation.metrics(), None, None
        if predicts:
            prediction = validation.prediction(self.args.include_for_metrics)
            predictions, label_ids = prediction.predictions, prediction.label_ids
            if self.compute_metrics is not None:
                metrics |= denumpify_detensorize(self.compute_metrics(prediction))
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + name.removeprefix(prefix): value for name, value in metrics.items()}
        return EvalLoopOutput(predictions, label_ids, metrics, validation.size)

    # Saving

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        self._update_record()
        self.output.save_model(Path(output_dir or self.args.output_dir), self.state)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def save_state(self) -> None:
        if self.args.should_save:
            with whole_save(self.args.output_dir) as staging:
                self.state.save_to_json(staging / TRAINER_STATE_NAME)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        self._update_record()
        if self.args.should_save:
            save_card(self.model, self.args.output_dir, self.hub_model_id)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Upload a fresh save. Always blocks, because that save is deleted afterwards."""
        self._update_record()
        weights = self.output.state_dict(self.model)
        if not self.is_world_process_zero():
            return None
        token = token or self.args.hub_token
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, **{name: kwargs[name] for name in kwargs.keys() & {"private"}})
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        return self.model.push_to_hub(
            self.hub_model_id,
            token=token,
            state_dict=weights,
            card=Path(self.args.output_dir, "README.md"),
            commit_message=commit_message,
            revision=revision or self.args.hub_revision,
            **{name: kwargs[name] for name in kwargs.keys() & {"create_pr", "commit_description", "tags"}},
        )

    # The four private methods of Trainer that are overridden

    def _get_grad_norm(self, model: nn.Module, grad_norm: Any = None) -> None:
        """Trainer would pass twice over all gradients, even with its clip off, for a norm that mixes the networks."""
        self.accelerator.unscale_gradients()

    def _save_checkpoint(self, model: nn.Module, trial: Any = None) -> None:
        """Trainer writes a checkpoint in place, file by file, and deletes old folders whoever wrote them."""
        assert self.stages is not None
        self._update_record()
        self.state.stateful_callbacks = callback_states([*self.callback_handler.callbacks, self.control])
        with self.output.new_checkpoint(self.state, self.optimizer, self.lr_scheduler) as folder:
            if folder is not None:
                self.stages.progress.save(folder)
                resuming.save_run(folder, self.description, self.schedule)
        if self.args.push_to_hub and self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")

    def _load_from_checkpoint(self, checkpoint: str, model: nn.Module | None = None) -> None:
        """Trainer cannot load whole tensors into our shards, and would let a missing weight pass with a warning."""
        resuming.load_model_state(Path(checkpoint), self.model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Trainer cannot load whole tensors into our shards, and in 5.17 fails with several CPU processes."""
        if checkpoint is not None:
            resuming.load_optimizer(Path(checkpoint), self.optimizer)
            self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True))

    # Making the trainer

    def _evaluation_windows(self, rows: Any) -> Any:
        own = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        if rows is None or any(rows is windows for windows in own):
            return rows
        if isinstance(rows, dict):
            return {name: self._evaluation_windows(part) for name, part in rows.items()}
        return self.batches.windows(rows, "The validation data")

    def _quality_checks(
        self, model: MaskGANModel, tokenizer: PreTrainedTokenizerBase, windows: Windows | None, validation: Any
    ) -> QualityChecks | None:
        if windows is None or validation is None or not self.args.quality_steps or self.args.adversarial_steps == 0:
            return None
        checks = QualityChecks(self.args, model, tokenizer, self.batches, windows, _first(validation))
        return checks if checks.passages else None

    def _refuse_what_cannot_work(self) -> None:
        args, planned = self.args, self.schedule.planned
        refusals.refuse_accelerator(self.accelerator)
        refusals.refuse_epochs_of_a_stream(args, self.train_dataset)
        refusals.refuse_blind_early_stopping(args, self.callback_handler.callbacks)
        refusals.refuse_unusable_metrics(args, self.eval_dataset, self.compute_metrics is not None)
        if self.train_dataset is None:
            return
        if args.reward == "none" and not self.rewards.functions and planned["discriminator"] + planned["adversarial"]:
            raise ValueError("reward='none' leaves the generator with no reward. Pass reward_funcs, or use 'gain'.")
        if self.optimizer is not None:
            refusals.refuse_stale_optimizer(self.optimizer, self.model)
        elif self.optimizer_cls_and_kwargs is None:
            self.get_optimizer_cls_and_kwargs(args, self.model)  # fails if the optimizer's package is missing
        if self.accelerator.mixed_precision == "fp16":
            Probe(self.weights, self.batches, self.train_dataset).refuse_overflow()

    # Starting and ending a run

    def _take_up(self, checkpoint: Path | None) -> tuple[Progress, int]:
        """The progress to go on from, and its step. Refuses a checkpoint of another run."""
        self.description = resuming.describe_run(
            self.args, self.processing_class, self.train_dataset, self.eval_dataset, self.identity
        )
        self.schedule.shorten({})
        if checkpoint is None:
            progress, step = Progress.at_start(self.model), 0
        else:
            resuming.refuse_another_run(checkpoint, self.description, self.model.config)
            step = TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME).global_step
            progress = Progress.load(checkpoint, self.model, self.schedule)
            self.schedule.shorten(progress.ended_early)
            resuming.refuse_other_stages(checkpoint, step, self.schedule, progress.ended_early)
        self.schedule.start_sharpness = progress.start_sharpness
        if self.quality and progress.quality_sampling:
            self.quality.sample_by(progress.quality_sampling)
        if isinstance(self.train_dataset, IterableDataset):  # `RepeatedStream` skips in Trainer's place
            self.steps_to_skip = step if self.skips_seen_data else 0
            self.args.ignore_data_skip = True
        return progress, step

    def _stage_callback(self, progress: Progress) -> StageCallback:
        return StageCallback(
            model=self.model,
            weights=self.weights,
            args=self.args,
            schedule=self.schedule,
            progress=progress,
            recorder=Recorder(self.model, self.args, self.schedule, progress, self.data_name, self.rewards.names),
            probe=Probe(self.weights, self.batches, self.train_dataset),
            quality=self.quality if self.schedule.planned["adversarial"] else None,
            default_call=DefaultCall(
                self.args, self.weights, self.processing_class, self.batches, _first(self.eval_dataset)
            ),
            early_stopping=self.early_stopping,
            has_validation=self.eval_dataset is not None,
            log=self.log,
            output=self.output,
        )

    @contextmanager
    def _running(self, first: list[TrainerCallback], last: list[TrainerCallback]) -> Iterator[None]:
        """Our callbacks are in force, around the user's. So those see each stage begun, and the final generator."""
        callbacks = self.callback_handler.callbacks
        place = 1 if callbacks and isinstance(callbacks[0], DefaultFlowCallback) else 0
        callbacks[place:place] = first
        callbacks.extend(last)
        try:
            yield
        finally:
            self._update_record()
            self.is_in_train = False  # which Trainer leaves on after an exception
            for callback in (*first, *last):
                self.remove_callback(callback)

    def _end_finished_run(self, checkpoint: Path, stages: StageCallback) -> TrainOutput:
        resuming.load_model_state(checkpoint, self.model)
        self.state = TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)
        self.output.folder.begin()
        stages.on_train_begin(self.args, self.state, self.control)
        stages.on_train_end(self.args, self.state, self.control)
        return TrainOutput(self.state.global_step, 0.0, {})

    def _update_record(self) -> None:
        if self.is_in_train and self.stages is not None and self.stages.has_begun:
            self.stages.recorder.write(self.state)


def _first(validation: Any) -> Any:
    """Of several named datasets."""
    return next(iter(validation.values())) if isinstance(validation, dict) else validation


def _ready_model(
    model: MaskGANModel, args: MaskGANTrainingArguments, tokenizer: PreTrainedTokenizerBase, train_dataset: Any
) -> None:
    attach_tokenizer(model, tokenizer)
    make_trainable(model)
    model.set_reward(args.reward, args.gamma)
    if args.label_column and train_dataset is not None:
        model.add_labels(list_labels(train_dataset, args.label_column, model.generator.config.label_ids), tokenizer)
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):  # or Trainer does so, with a warning
        setattr(model.config, name, getattr(tokenizer, name))
