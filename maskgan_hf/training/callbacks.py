"""What happens around each step: seeds, rates, the change of stage, clipping, and what is shown."""

import signal
import sys
import threading
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerCallback, TrainerControl, TrainerState
from transformers.utils import logging

from .. import objectives
from .arguments import NETWORKS, MaskGANTrainingArguments
from .schedule import Schedule

if TYPE_CHECKING:
    from .trainer import MaskGANTrainer

logger = logging.get_logger("transformers.maskgan")

MAX_SKIPPED_IN_A_ROW = 10


class StageCallback(TrainerCallback):
    def __init__(self, trainer: "MaskGANTrainer") -> None:
        self.trainer = trainer

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        mark_trained(self.trainer, state.global_step)

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        step, schedule, model = state.global_step, self.trainer.schedule, self.trainer.model
        torch.manual_seed(int(np.random.SeedSequence([args.seed, step, args.process_index]).generate_state(1)[0]))
        optimizer = self.trainer.optimizer
        for group in optimizer.param_groups:
            if "network" in group:
                group["lr"] = schedule.learning_rate(group["network"], step)
        if step == schedule.steps[schedule.stage(step)].start:
            # Adam's averages are of the last stage's loss, whose gradients had another scale.
            for parameter in model.generator.parameters():
                optimizer.state.pop(parameter, None)
        if step == schedule.steps["discriminator"].start:
            if not model.discriminator.config.trained:
                model.discriminator.backbone.start_from(model.generator.backbone)
            if not schedule.steps["mle"]:
                self.trainer.save_mle_model()
        mark_trained(self.trainer, step + 1)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        done, schedule = state.global_step, self.trainer.schedule
        stage = schedule.stage(done - 1)
        if done != schedule.steps[stage].stop:
            return
        control.should_log = control.should_log or args.logging_strategy != "no"
        # The discriminator's warm-up leaves the generator, and so the perplexity, as it was.
        control.should_evaluate |= self.trainer.eval_dataset is not None and stage != "discriminator"
        control.should_save |= control.should_evaluate and args.load_best_model_at_end  # it may be the best
        if stage == "lm":
            self.trainer.model.generator.backbone.adopt_language_model()
        if stage == "mle" and not control.should_evaluate:
            self.trainer.save_mle_model()

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.trainer.is_in_train and state.global_step - 1 in self.trainer.schedule.steps["mle"][-1:]:
            self.trainer.save_mle_model()  # only now, so that its card has the result


def mark_trained(trainer: Any, done: int) -> None:
    """Record in the configs what the networks have learned in the first `done` steps."""
    steps, model = trainer.schedule.steps, trainer.model
    if steps["mle"] and done > steps["mle"].start:
        model.generator.config.trained = True
        model.generator.config.length_hints |= trainer.masker.hint_rate > 0
    if done > steps["discriminator"].start:
        model.discriminator.config.trained = True
    if 0 < done <= steps["mle"].stop or (done and steps["mle"] and not steps["adversarial"]):
        model.generator.config.sharpness = 1.0
    elif done and steps["adversarial"]:  # the discriminator warms up against the policy that it will play
        model.generator.config.sharpness = trainer.args.sharpness


class StopCallback(TrainerCallback):
    """While in force, Ctrl-C and SIGTERM finish the step and save a checkpoint first. A second one does not wait."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.received = trainer, 0
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        self.trainer.add_callback(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.trainer.remove_callback(self)
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        received = self.received
        if args.world_size > 1:  # all must stop at the same step, though the signal may reach only one
            received = int(self.trainer.accelerator.gather(torch.tensor([received], device=args.device)).max())
        if received:
            self.received = received
            control.should_save = control.should_training_stop = True

    def finish(self) -> None:
        """Go on to end the program as the signal would have."""
        if self.received and self.trainer.state.global_step < self.trainer.args.max_steps:
            logger.warning(
                f"Stopped and saved at step {self.trainer.state.global_step}. Go on with resume_from_checkpoint."
            )
            raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)

    def _note(self, number: int, frame: object) -> None:
        # A launcher passes on the Ctrl-C that its workers have already had from the terminal.
        if self.received and number == signal.SIGINT and self.trainer.args.world_size == 1:
            raise KeyboardInterrupt
        self.received = number


class UpdateCallback(TrainerCallback):
    """Clips each network on its own, and keeps non-finite gradients away from the weights."""

    def __init__(self, trainer: "MaskGANTrainer") -> None:
        self.trainer = trainer
        self.skipped_in_a_row = 0

    def on_pre_optimizer_step(
        self, args: MaskGANTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        trainer, norms = self.trainer, {}
        for name in NETWORKS:
            parameters = [
                parameter for parameter in getattr(trainer.model, name).parameters() if parameter.grad is not None
            ]
            if parameters:
                # Trainer has unscaled the gradients; Accelerate's own clip would do so again.
                norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])
                norms[name] = norm = norm.full_tensor() if isinstance(norm, DTensor) else norm
                if 0 < (limit := getattr(args, f"{name}_max_grad_norm")) < norm:
                    torch._foreach_mul_([p.grad for p in parameters], limit / (float(norm) + 1e-6))
        returns, trainer.step_returns = trainer.step_returns, None
        if all(norm.isfinite() for norm in norms.values()):
            self.skipped_in_a_row = 0
            trainer.record(
                {f"{name}_grad_norm": torch.stack([norm, norm.new_ones(())]) for name, norm in norms.items()}
            )
            if returns is not None and args.baseline == "moving_average":
                total, count = trainer.accelerator.reduce(returns, "sum")
                average = trainer.model.critic.average_return
                average.copy_(
                    objectives.moving_average_baseline(average, total / count.clamp(min=1), args.baseline_decay)
                )
        else:
            self._skip(state.global_step)

    def _skip(self, step: int) -> None:
        self.skipped_in_a_row += 1
        # Loss scaling overflows on purpose while it finds its scale, and skips those steps itself.
        scaling = self.trainer.accelerator.scaler is not None
        if self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW * (5 if scaling else 1):
            raise FloatingPointError(
                f"The gradients were not finite for {self.skipped_in_a_row} steps in a row, up to step {step + 1}. "
                "None was learned from. Lower the learning rate, or train in float32."
            )
        if not scaling:
            logger.warning(f"Step {step + 1} had a non-finite loss or gradient, so its update was skipped.")
            self.trainer.model.zero_grad(set_to_none=True)


class StageProgress(ProgressCallback):
    """Names the stage on the progress bar, and prints each log as one short line."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule = schedule

    def on_step_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.training_bar is not None:
            self.training_bar.set_description(self.schedule.stage(state.global_step), refresh=False)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, logs: Any = None, **kwargs: Any) -> None:
        hidden = (
            "epoch loss eval_loss total_flos train_loss return advantage quality_temperature quality_windows".split()
        )
        shown = [
            f"{name} {value:.4g}"
            for name, value in logs.items()
            if name not in hidden and not name.endswith(("_per_second", "grad_norm", "learning_rate", "_runtime"))
        ]
        if state.is_world_process_zero and shown:
            tqdm.write(f"step {state.global_step} [{self.schedule.stage(state.global_step - 1)}]  " + "  ".join(shown))
            sys.stdout.flush()
