"""Filling many prompts at once, a window of each at a time, so that later windows see earlier fills.

A `Request` holds a prompt. Its `Plan` turns the blanks into parts and groups those into windows. For each window in
turn, every `Draft` of the prompt becomes a `Task`, and a `Proposer` gives the ways to go on with it. To write them, it
runs `Job`s: searches whose `Beam`s hold a `Fill`, in tokens, for each part. A finished fill becomes an `Answer`, in
text, and the answers extend the draft. The last drafts become the results.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import regex
import torch
from transformers import PreTrainedTokenizerBase

from ..adversary import DiscriminatorReward
from ..data.layouts import NO_TOKEN
from ..data.vocabulary import Vocabulary, unknown_id
from ..decoding.search import Searcher
from ..decoding.wording import ban
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .drafts import Draft, Result, best
from .options import MAX_ALTERNATIVES, FillOptions, check
from .plans import Plan, Planner
from .proposals import Proposer, Task
from .syntax import Prompt
from .windows import Window, Windower

_RANKED_DRAFTS = 8  # how many rankings of given phrases go on to the next window


class Request(NamedTuple):
    prompt: Prompt
    label: int = NO_TOKEN
    bad_words: tuple[str, ...] = ()  # besides those of the call


@dataclass
class _Underway:
    """One request, and its drafts so far."""

    request: Request
    plan: Plan
    banned: regex.Pattern | None
    seed: str
    drafts: list[Draft]


class Filler:
    """Holds nothing about a call, so threads can share it.

    With `special_tokens`, the spellings of the unknown and the end token stand for them in kept text, as they do in
    decoded training windows.
    """

    def __init__(
        self, model: MaskGANModel | MaskGANGenerator, tokenizer: PreTrainedTokenizerBase, special_tokens: bool = False
    ) -> None:
        self.model = model
        self.generator = model.generator if isinstance(model, MaskGANModel) else model
        self.layout = self.generator.backbone.layout
        self.vocabulary = Vocabulary(tokenizer, self.generator.config.reads_layout)
        self.vocabulary.check_fits(self.generator.config.vocab_size)
        special = {}
        for token in (unknown_id(tokenizer), tokenizer.eos_token_id) if special_tokens else ():
            if token is not None and token not in self.generator.config.reserved_ids:
                special[self.vocabulary.decode([token]).strip()] = token
        self.planner = Planner(self.vocabulary, self.layout)
        self.windower = Windower(self.planner, special)
        self.searcher = Searcher(self.generator, self.layout, self.vocabulary)

    @property
    def reward(self) -> DiscriminatorReward | None:
        """Of the model's discriminator, if it has one that can judge."""
        if isinstance(self.model, MaskGANModel) and self.model.discriminator.can_judge:
            return self.model.discriminator_reward
        return None

    @property
    def has_discriminator(self) -> bool:
        return self.reward is not None

    def options(self, given: Mapping[str, Any]) -> FillOptions:
        """These over the model's own. A discriminator that has a say gets twice the beams to choose among."""
        saved, given, reward = dict(self.generator.config.fill_defaults), check(given), self.reward
        if reward is None and (given.get("discriminator_weight") or given.get("num_candidates", 1) > 1):
            raise ValueError(
                f"{'discriminator_weight' if given.get('discriminator_weight') else 'num_candidates'} needs a trained "
                "discriminator or a pretrained one, and this model has neither. Name a masked language model with "
                "discriminator=, such as answerdotai/ModernBERT-base, or drop that option."
            )
        if reward is None:
            saved = {name: value for name, value in saved.items() if name != "num_candidates"}
        elif "discriminator_weight" not in saved:
            saved["discriminator_weight"] = reward.discriminator.config.weight
            if (saved | given)["discriminator_weight"] and not saved.get("do_sample"):
                saved["num_beams"] = min(2 * saved.get("num_beams", 1), MAX_ALTERNATIVES)
        options = FillOptions.resolve(saved, given)
        if reward and reward.discriminator.config.kind == "ratio" and options.discriminator_weight > 1:
            raise ValueError(
                f"discriminator_weight is {options.discriminator_weight}; for a pretrained discriminator it must be at "
                "most 1, where its likelihood takes the place of the generator's."
            )
        return options

    def fill(self, requests: Sequence[Request], options: FillOptions) -> list[list[Result]]:
        """The results of each prompt, best first. A prompt whose rules cannot be met has none."""
        return [[draft.result(plan) for draft in drafts] for plan, drafts in self.draft(requests, options)]

    @torch.no_grad()
    def draft(self, requests: Sequence[Request], options: FillOptions) -> list[tuple[Plan, list[Draft]]]:
        wanted, generator = options.num_return_sequences, self.generator
        if not options.do_sample:
            generator = getattr(self.model, "search_generator", None) or generator
        proposer = Proposer(generator, self.reward, self.searcher.with_generator(generator), self.windower, options)
        if options.candidates:
            propose, first_drafts = proposer.rank, [Draft()]
        elif options.samples_independently:
            propose, first_drafts = proposer.sample, [Draft()] * wanted  # each goes its own way
        else:
            propose, first_drafts = proposer.search, [Draft()]
        rows = [self._begin(request, options, first_drafts) for request in requests]

        for turn in range(max((len(row.plan.windows) for row in rows), default=0)):
            going = [row for row in rows if turn < len(row.plan.windows)]
            if options.candidates:
                for row in going:
                    del row.drafts[_RANKED_DRAFTS:]
            proposals = iter(propose([task for row in going for task in self._tasks(row, turn)]))
            for row in going:
                continued = [draft.then(more) for draft in row.drafts for more in next(proposals)]
                row.drafts = best(continued, wanted)
        return [(row.plan, row.drafts) for row in rows]

    def _begin(self, request: Request, options: FillOptions, drafts: list[Draft]) -> _Underway:
        bad_words = (*(options.bad_words or ()), *request.bad_words)
        banned = _ban(bad_words, tuple(self.vocabulary.special_spellings))
        return _Underway(
            request, self._plan(request.prompt, options), banned, _seed(request.prompt, options), [*drafts]
        )

    def _plan(self, prompt: Prompt, options: FillOptions) -> Plan:
        if not options.candidates:
            return self.planner.plan(prompt, merge=not options.must_change)
        longest = max(map(len, self.vocabulary.encode_batch(options.candidates)))
        # Every combination of phrases in a window is scored, so a window takes no more blanks than the limit allows.
        joint = int(math.log(MAX_ALTERNATIVES + 0.5, max(len(options.candidates), 2)))
        return self.planner.plan_for_scoring(prompt, [longest] * len(prompt.blanks), joint)

    def _tasks(self, row: _Underway, turn: int) -> Iterator[Task]:
        windows: dict[tuple[str, ...], Window] = {}
        for place, draft in enumerate(row.drafts):
            if draft.texts not in windows:
                parts = row.plan.windows[turn]
                windows[draft.texts] = self.windower.window(row.plan, parts, draft.texts, row.request.label)
            yield Task(windows[draft.texts], place, row.banned, Random(f"{row.seed} {turn} {place}"))


_ban = lru_cache(64)(ban)


def _seed(prompt: Prompt, options: FillOptions) -> str:
    """With a seed, a function of the prompt alone. Without, a draw from torch, so that `set_seed` has its effect."""
    if not options.do_sample:
        return ""
    if options.seed is None:
        return str(torch.randint(2**62, ()).item())
    return hashlib.sha256(ascii((options.seed, prompt)).encode()).hexdigest()
