"""Taking a run through its stages: what begins and ends each, and which generator it ends with.

A stage is closed at the start of the next step, or when training ends. So a checkpoint always holds the last
weights of an open stage, and a run that resumes from it closes that stage just as the unbroken run did.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from ..modeling import MaskGANModel, Stage
from .arguments import MaskGANTrainingArguments
from .default_call import DefaultCall
from .early_stopping import EarlyStopping, metric_name
from .logs import say
from .output import Output
from .probe import Probe
from .progress import Progress
from .quality import QualityChecks, best_check, can_judge, checks_of, describe_outcome, has_collapsed, headline
from .record import Recorder
from .schedule import LIKELIHOOD_STAGES, Schedule
from .sharding import Weights, load_weights, whole_weights

_STEPS_TO_SETTLE = 100  # before which a logged loss is not taken for divergence


@dataclass(eq=False, kw_only=True)
class StageCallback(TrainerCallback):
    model: MaskGANModel
    weights: Weights
    args: MaskGANTrainingArguments
    schedule: Schedule
    progress: Progress
    recorder: Recorder
    output: Output
    probe: Probe
    quality: QualityChecks | None
    default_call: DefaultCall
    early_stopping: EarlyStopping
    has_validation: bool
    log: Callable[[dict[str, float]], None]
    has_begun: bool = False
    scored_step: int = 0  # the last step whose evaluation has been counted

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        state.max_steps = self.schedule.total
        state.best_model_checkpoint = None  # Trainer would load all of it at the end, whatever stage it is from
        self.has_begun, self.scored_step = True, state.global_step
        self._set_sharpness(state.global_step - 1)

    def on_step_begin(
        self, args: Any, state: TrainerState, control: TrainerControl, optimizer: torch.optim.Optimizer, **_: Any
    ) -> None:
        step = state.global_step
        if self.progress.stage != self.schedule.stage(step):
            self._close_stage(state, control)
            self._begin_stage(state, control, optimizer)
        self._set_sharpness(step)
        for group in optimizer.param_groups:
            if "network" in group:  # and so not the user's own optimizer
                group["lr"] = self.schedule.learning_rate(group["network"], step)
        torch.manual_seed(int(np.random.SeedSequence([args.seed, step, args.process_index]).generate_state(1)[0]))

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        stage, steps_taken = self.schedule.stage(state.global_step - 1), self._steps_taken(state)
        # An epoch's evaluation is moved to its last step, so that no checkpoint comes between the two.
        if args.eval_strategy == "epoch" and float(state.epoch).is_integer() and state.epoch >= args.eval_delay:
            control.should_evaluate = True
        if stage == "adversarial" and self.quality and self.quality.is_due(steps_taken, self.schedule.planned[stage]):
            self._check_quality(state, control)
            self._end_if_quality_says_so(state, control)
        is_last = state.global_step == self.schedule.steps[stage].stop
        # The discriminator's warm-up leaves the generator, and so the perplexity, as it was.
        if is_last and self.has_validation and stage != "discriminator":
            control.should_evaluate = True
        may_be_last = control.should_evaluate and bool(self.early_stopping.callbacks)
        if (is_last or may_be_last) and args.logging_strategy != "no":
            control.should_log = True

    def on_epoch_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.eval_strategy == "epoch":
            control.should_evaluate = False

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, logs: dict[str, float], **_: Any) -> None:
        stage = self.progress.stage
        if stage in LIKELIHOOD_STAGES and self._steps_taken(state) >= _STEPS_TO_SETTLE:
            loss = logs.get(f"{stage}_loss", 0.0)
            if math.isfinite(loss):  # otherwise a step was skipped, which has its own limit
                self.probe.refuse_divergence(stage, state.global_step, loss, self.progress.start_loss)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._close_stage(state, control)
        step = self._generator_step()
        is_only_sharpened = self.progress.keeps_sharpening and not self.progress.kept_steps.get("adversarial")
        self._set_sharpness(self.schedule.steps["discriminator"].start if is_only_sharpened else step - 1)
        if self.progress.made_search_generator and self._is_as_kept_for_search():
            self.model.drop_search_generator()
        if outcome := self.default_call.settle():
            say(self.args, outcome)
            self.progress.outcome = f"{self.progress.outcome} {outcome}".strip()
        if args.keep_best:
            state.best_global_step = step
        self.recorder.write(state)

    def count_evaluation(self, state: TrainerState, control: TrainerControl, metrics: dict[str, float]) -> None:
        """Evaluations score the first two stages. The adversarial one raises perplexity by design."""
        stage, name = self.progress.stage, metric_name(self.args)
        if stage not in LIKELIHOOD_STAGES or state.global_step == self.scored_step or name not in metrics:
            return
        self.scored_step = state.global_step
        if stage == "lm":  # which does not learn to fill blanks, so its perplexity is that of running text
            dataset_prefix = name.removesuffix("loss").removesuffix("perplexity")  # such as "eval_"
            if f"{dataset_prefix}lm_perplexity" in metrics:
                name = f"{dataset_prefix}lm_perplexity"
        score = -metrics[name] if self.args.greater_is_better else metrics[name]
        score = math.inf if math.isnan(score) else float(score)
        if self.args.keep_best and (self.progress.best_score is None or score < self.progress.best_score):
            self._keep_generator(state)
        self._count_score(state, control, score)

    def _begin_stage(self, state: TrainerState, control: TrainerControl, optimizer: torch.optim.Optimizer) -> None:
        step, progress, generator = state.global_step, self.progress, self.model.generator
        stage = self.schedule.stage(step)
        warm_up = self.schedule.steps["discriminator"]
        if step == warm_up.start and not self.schedule.steps["mle"]:  # so no closing of that stage has saved it
            self._save_mle_model(state)
        needs_first_check = step >= warm_up.start and not checks_of(state)
        if step == warm_up.start and self._corrects_frequencies():
            generator.add_frequency_bias()  # now, so that the weights of the first check hold it too
        if self.quality and needs_first_check:
            self._set_sharpness(warm_up.start - 1)  # the first check is of the generator as MaskMLE left it
            self._check_quality(state, control)
        if step == warm_up.start and self.schedule.planned["adversarial"]:
            self._sharpen(state, control)
        self.model.begin_stage(stage, length_hints=self.args.hint_rate > 0)
        for parameter in generator.parameters():
            optimizer.state.pop(parameter, None)  # Adam's averages are of the last stage's loss, on another scale
        progress.stage, progress.best_score, progress.patience_used = stage, None, []
        state.best_metric = None  # by which save_strategy="best" goes
        self._set_sharpness(step)
        progress.start_loss = self.probe.loss(stage)

    def _sharpen(self, state: TrainerState, control: TrainerControl) -> None:
        """The generator as it is stays on for searches, unless a user's rewards are meant to change those too."""
        model, step = self.model, state.global_step
        if self.recorder.reward_names:
            model.drop_search_generator()
        elif model.search_generator is None and model.generator.can_fill:
            model.keep_search_generator(whole_weights(model.generator), self.schedule.sharpness(step - 1))
            self.progress.made_search_generator = True
        if self._corrects_frequencies():
            self._set_sharpness(step)
            self.probe.correct_frequencies(2 * (self.args.quality_samples or 0))
            if self.quality:
                self._check_quality(state, control, is_control=True)

    def _corrects_frequencies(self) -> bool:
        """A generator that comes sharpened has had that done, by a bias or by its adversary."""
        start = self.schedule.steps["discriminator"].start
        is_newly_sharp = self.schedule.sharpness(start - 1) == 1 != self.schedule.sharpness(start)
        return bool(self.args.correct_frequencies and self.schedule.planned["adversarial"] and is_newly_sharp)

    def _is_as_kept_for_search(self) -> bool:
        same_sharpness = self.model.generator.config.sharpness == self.model.config.search_sharpness
        return same_sharpness and not self.progress.kept_steps.get("adversarial")

    def _close_stage(self, state: TrainerState, control: TrainerControl) -> None:
        stage, progress = self.progress.stage, self.progress
        if stage is None or stage == "discriminator":
            return
        if stage == "adversarial":
            self._close_adversarial_stage(state, control)
        else:
            step = state.global_step if progress.best_step is None else progress.best_step
            if step < state.global_step:
                say(self.args, f"The {stage} stage ends with the generator of its best evaluation, at step {step:,}.")
            self._end_with_generator_of(step, stage, state)
            self.probe.refuse_divergence(stage, step, self.probe.loss(stage), progress.start_loss)
        self.model.end_stage(stage)
        if stage == "mle":
            self._save_mle_model(state)

    def _close_adversarial_stage(self, state: TrainerState, control: TrainerControl) -> None:
        progress, checks = self.progress, checks_of(state)
        if self.quality and checks and checks[-1]["step"] != state.global_step:  # a callback has stopped the run
            self._check_quality(state, control)
            checks = checks_of(state)
        step, has_own_rewards = state.global_step, bool(self.recorder.reward_names)
        if progress.best_step is not None and (can_judge(checks) or has_collapsed(checks)):
            step = progress.best_step
        self._end_with_generator_of(step, "adversarial", state)
        if len(checks) > 1:
            at_step = [check for check in checks if check["step"] == step] or checks[-1:]
            kept = at_step[-1] if progress.keeps_sharpening else at_step[0]
            progress.outcome = describe_outcome(checks, kept, has_own_rewards)
            say(self.args, progress.outcome)
        # A user's rewards may be meant to lead away from the text, and a collapse has been reported as such.
        if self.model.generator.config.trained and not has_own_rewards and not has_collapsed(checks):
            self.probe.refuse_divergence("adversarial", step, self.probe.loss("adversarial"), progress.start_loss)

    def _check_quality(self, state: TrainerState, control: TrainerControl, is_control: bool = False) -> None:
        assert self.quality is not None
        figures = self.quality.check(self.weights, checks_of(state))
        if is_control:
            figures["quality_is_control"] = 1
        log_is_due = control.should_log
        self.log(figures)
        control.should_log = log_is_due  # logging has cleared it
        checks = checks_of(state)
        if self.args.keep_best and best_check(checks) is checks[-1]:
            self._keep_generator(state)
            self.progress.keeps_sharpening = is_control

    def _end_if_quality_says_so(self, state: TrainerState, control: TrainerControl) -> None:
        checks = checks_of(state)
        if self.args.stop_on_collapse and has_collapsed(checks):
            self._end_early(state, control)
        elif can_judge(checks) and not self.recorder.reward_names:
            self._count_score(state, control, headline(checks[-1]))

    def _count_score(self, state: TrainerState, control: TrainerControl, score: float) -> None:
        progress, stage = self.progress, self.schedule.stage(state.global_step - 1)
        has_run_out = self.early_stopping.has_run_out(self.args, state, progress, score)
        progress.best_score = score if progress.best_score is None else min(score, progress.best_score)
        if has_run_out and state.global_step < self.schedule.steps[stage].stop:
            say(self.args, f"The {stage} stage has stopped improving, so it ends at step {state.global_step:,}.")
            self._end_early(state, control)

    def _end_early(self, state: TrainerState, control: TrainerControl) -> None:
        self.progress.ended_early[self.schedule.stage(state.global_step - 1)] = self._steps_taken(state)
        self.schedule.shorten(self.progress.ended_early)
        state.max_steps = self.schedule.total
        if state.global_step == state.max_steps:
            control.should_training_stop = True
            control.should_save |= self.args.save_strategy == "steps"

    def _keep_generator(self, state: TrainerState) -> None:
        self.progress.best_step = state.global_step
        self.progress.best_weights = whole_weights(self.model.generator)

    def _end_with_generator_of(self, step: int, stage: Stage, state: TrainerState) -> None:
        """Only the generator goes back. The discriminator and the critic stay as they are."""
        progress = self.progress
        if step < state.global_step:
            load_weights(self.model.generator, progress.best_weights)
            self._set_sharpness(step if progress.keeps_sharpening else step - 1)
        progress.kept_steps[stage] = max(step - self.schedule.steps[stage].start, 0)
        progress.best_step, progress.best_weights = None, {}

    def _save_mle_model(self, state: TrainerState) -> None:
        self.recorder.write(state)
        self.output.save_mle_model()

    def _generator_step(self) -> int:
        """The step that the generator's weights are from, once their stage is closed."""
        kept = self.progress.kept_steps
        return max((self.schedule.steps[stage].start + steps for stage, steps in kept.items() if steps), default=0)

    def _steps_taken(self, state: TrainerState) -> int:
        """In the stage of the step that has just ended."""
        return state.global_step - self.schedule.steps[self.schedule.stage(state.global_step - 1)].start

    def _set_sharpness(self, step: int) -> None:
        self.model.generator.config.sharpness = self.schedule.sharpness(step)
