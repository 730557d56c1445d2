"""Checks of the generator's samples on validation data, and what they say about the adversarial stage.

A check is a log entry of `quality_*` figures with its `step`, so a resumed run finds the earlier ones in its state.
"""

import math
from functools import cached_property

from accelerate.utils import broadcast_object_list
from transformers import PreTrainedTokenizerBase, TrainerState

from ..evaluation.judges import Judge, judge_of_texts, load_judge, windows_needed
from ..evaluation.measuring import Sampling, held_out_passages, measure
from ..evaluation.sweep import HIGHEST
from ..modeling import MaskGANModel
from .arguments import MaskGANTrainingArguments
from .batches import Batches, Windows, spread
from .logs import say
from .sharding import Weights

Check = dict[str, float]

FEWEST_WINDOWS = 50  # with fewer, nearly every bigram is distinct at any temperature
_FEWEST_STEPS_BETWEEN = 50
_COLLAPSE = 2.0  # times the headline at the start
_COLLAPSED_VARIETY = 0.75  # times the variety at the start
_HEADLINE = "validation judge perplexity at the real text's variety"


class QualityChecks:
    def __init__(
        self,
        args: MaskGANTrainingArguments,
        model: MaskGANModel,
        tokenizer: PreTrainedTokenizerBase,
        batches: Batches,
        train_windows: Windows,
        validation_windows: Windows,
    ) -> None:
        self.args, self.model, self.tokenizer, self.batches = args, model, tokenizer, batches
        self.train_windows, self.windows = train_windows, spread(validation_windows, args.quality_samples or 0)
        self.sample_by(args.quality_sampling)

    def sample_by(self, sampling: Sampling) -> None:
        self.sampling = sampling
        self.passages = held_out_passages(self.windows, self.batches.masker, self.model, self.tokenizer, sampling)

    def is_due(self, steps_taken: int, planned: int) -> bool:
        """Whether to check after so many of the adversarial stage's steps."""
        every = self.args.quality_steps
        if every < 1:
            every = max(math.ceil(every * planned), _FEWEST_STEPS_BETWEEN)
        return steps_taken % int(every) == 0 or steps_taken == planned

    def check(self, weights: Weights, earlier: list[Check]) -> Check:
        """The first process measures, and all get its figures."""
        temperature = earlier[-1].get("quality_temperature", 1.0) if earlier else 1.0

        def figures() -> Check:
            return self._measure(temperature) if self.args.process_index == 0 else {}

        return broadcast_object_list([weights.measure(self.model.generator, figures)])[0]

    def _measure(self, last_temperature: float) -> Check:
        found = measure(self.model, self.tokenizer, self.passages, self._judge, last_temperature, self.sampling)
        for sample in found.samples:
            say(self.args, f"  {sample!r}")
        return {f"quality_{name}": value for name, value in found.figures().items()}

    @cached_property
    def _judge(self) -> Judge:
        args = self.args
        if args.judge:
            return load_judge(args.judge, args.device)
        windows = spread(self.train_windows, windows_needed(args.judge_steps))
        texts = [self.batches.vocabulary.decode(window["input_ids"]) for window in windows]
        return judge_of_texts(texts, args.judge_steps, args.seed + 1, args.device)


def checks_of(state: TrainerState) -> list[Check]:
    """The first is of the generator as it was before the discriminator's warm-up. A *control* may come next."""
    return [log for log in state.log_history if "quality_variety" in log]


def headline(check: Check) -> float:
    """Lower is better. Infinite if no temperature made the fills as varied as the real text."""
    figure = check.get("quality_headline", math.inf)
    return math.inf if math.isnan(figure) else figure


def can_judge(checks: list[Check]) -> bool:
    return bool(checks) and checks[0]["quality_windows"] >= FEWEST_WINDOWS


def is_control(check: Check) -> bool:
    """Whether it is of the generator sharpened and with its frequencies corrected, before any adversarial update."""
    return bool(check.get("quality_is_control"))


def best_check(checks: list[Check]) -> Check:
    """The best of those that beat the baseline beyond doubt, or else the baseline."""
    baseline = _baseline(checks)
    return min((check for check in checks if _beats(check, baseline)), key=headline, default=baseline)


def has_collapsed(checks: list[Check]) -> bool:
    if not checks or is_control(checks[-1]):
        return False
    start, last = checks[0], checks[-1]
    if headline(start) == headline(last) == math.inf:  # neither has a headline to compare
        return last["quality_variety"] < _COLLAPSED_VARIETY * start["quality_variety"]
    return headline(last) > _COLLAPSE * headline(start)


def describe_outcome(checks: list[Check], kept: Check, has_own_rewards: bool) -> str:
    """`kept` is the check of the generator that the run ends with."""
    start, baseline, last = checks[0], _baseline(checks), checks[-1]
    sentences = [_describe_collapse(last)] if has_collapsed(checks) else []
    if baseline is not start:
        sentences.append(f"Sharpening, with no adversary, took {_HEADLINE} from {_shown(start)} to {_shown(baseline)}.")
    later = [check for check in checks[1:] if not is_control(check)]
    compared = kept if kept in later else min(later, key=headline, default=last)
    figures = f"{_HEADLINE} was {_shown(baseline)} before it and {_shown(compared)} at step {compared['step']:,}."
    if has_own_rewards:
        sentences.append(f"The checks know nothing of the reward functions that the last stage trained on: {figures}")
    elif _beats(kept, baseline):
        change = f"from {_shown(baseline)} to {_shown(kept)}"
        sentences.append(f"The adversarial stage helped: it took {_HEADLINE} {change}.")
    elif not can_judge(checks):
        sentences.append(
            f"On {start['quality_windows']:,} validation windows there is no telling whether the adversarial stage "
            f"helped: {figures}"
        )
    else:
        sentences.append(f"The adversarial stage did not help: {figures}")
        if headline(compared) < headline(baseline):
            windows = compared["quality_windows"]
            sentences.append(f"On {windows:,} windows that could be chance; more validation text would tell.")
    if kept is start:
        sentences.append("The generator is the one from before that stage.")
    elif is_control(kept):
        sentences.append("The generator is the sharpened one from before that stage.")
    else:
        sentences.append(f"The generator is that of step {kept['step']:,}.")
    return " ".join(sentences)


def _baseline(checks: list[Check]) -> Check:
    """What adversarial updates have to beat: the control if that beats the first check, and otherwise the first."""
    return next((check for check in checks if is_control(check) and _beats(check, checks[0])), checks[0])


def _describe_collapse(check: Check) -> str:
    if "quality_headline" in check:
        reason = f"at the real text's variety its judge perplexity was over {_COLLAPSE:g} times its start's"
    else:
        reason = f"no temperature up to {HIGHEST:g} made its fills as varied as the real text"
    return f"The generator collapsed at step {check['step']:,}: {reason}. Try a lower generator_learning_rate."


def _beats(check: Check, start: Check) -> bool:
    return can_judge([check]) and headline(check) * (1 + check["quality_margin"]) < headline(start)


def _shown(check: Check) -> str:
    return f"{headline(check):.1f}" if headline(check) < math.inf else "out of reach"
