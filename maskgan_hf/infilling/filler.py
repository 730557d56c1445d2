"""Filling many prompts at once, a window of each at a time, so that later windows see earlier fills.

A `Request` holds a prompt. Its `Plan` turns the blanks into parts and groups those into windows. For each window in
turn, every `Draft` of the prompt becomes a `Task`, and a `Proposer` or a `Ranker` gives the ways to go on. A proposer
runs `Job`s: searches whose `Beam`s hold a `Fill`, in tokens, for each part. A finished fill becomes an `Answer`, in
text, and the answers extend the draft. The last drafts become the results. `staging` repeats all this for a
prompt whose blanks depend on each other.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedTokenizerBase

from ..adversary import DiscriminatorReward
from ..data.layouts import NO_TOKEN
from ..data.syntax import Prompt
from ..data.vocabulary import Vocabulary, unknown_id
from ..decoding.search import Searcher
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .choosing import Judging
from .constraints import settled
from .drafts import Draft, Result, best
from .jobs import ROWS_PER_WINDOW
from .options import MAX_ALTERNATIVES, FillOptions, check
from .plans import Plan, Planner
from .proposals import Proposer
from .ranking import Ranker
from .staging import Stager, needs_stages
from .windows import Task, Window, Windower

_RANKED_DRAFTS = 8  # how many rankings of given phrases go on to the next window


class Request(NamedTuple):
    prompt: Prompt
    label: int = NO_TOKEN


@dataclass
class _Underway:
    """One request, and its drafts so far."""

    request: Request
    plan: Plan
    seed: str
    drafts: list[Draft]

    @property
    def is_ranked(self) -> bool:
        return bool(self.request.prompt.blanks[0].candidates)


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
        """These over the model's own. A discriminator that has a say gets three times the beams to choose among."""
        saved, given, reward = dict(self.generator.config.fill_defaults), check(given), self.reward
        if reward is None and (given.get("discriminator_weight") or given.get("num_candidates", 1) > 1):
            raise ValueError(
                f"{'discriminator_weight' if given.get('discriminator_weight') else 'num_candidates'} needs a trained "
                "discriminator or a pretrained one, and this model has neither. Name a masked language model with "
                "discriminator=, such as answerdotai/ModernBERT-base, or drop that option."
            )
        if reward is None:
            saved = {name: value for name, value in saved.items() if name != "num_candidates"}
        else:
            saved.setdefault("discriminator_weight", reward.discriminator.config.weight)
            chooses = (saved | given)["discriminator_weight"] and not saved.get("do_sample")
            if chooses and not self.generator.config.beams_are_set:
                saved["num_beams"] = min(3 * saved.get("num_beams", 1), MAX_ALTERNATIVES)
        options = FillOptions.resolve(saved, given)
        if reward and reward.discriminator.config.kind == "ratio" and options.discriminator_weight > 1:
            raise ValueError(
                f"discriminator_weight is {options.discriminator_weight}; for a pretrained discriminator it must be at "
                "most 1, where its likelihood takes the place of the generator's."
            )
        return options

    def fill(self, requests: Sequence[Request], options: FillOptions) -> list[list[Result]]:
        """The results of each prompt, best first. A prompt whose rules cannot be met has none."""
        found = self.draft(requests, options)
        return [[draft.result(request.prompt) for draft in drafts] for request, drafts in zip(requests, found)]

    @torch.no_grad()
    def draft(self, requests: Sequence[Request], options: FillOptions) -> list[list[Draft]]:
        """The same as drafts, each with an answer for every blank."""
        requests = [request._replace(prompt=settled(request.prompt, options)) for request in requests]
        at_once = iter(self._in_windows([row for row in requests if not needs_stages(row.prompt)], options))
        return [self._in_stages(row, options) if needs_stages(row.prompt) else next(at_once) for row in requests]

    def _in_stages(self, request: Request, options: FillOptions) -> list[Draft]:
        def fill_all(prompts: Sequence[Prompt], own_options: FillOptions) -> list[list[Draft]]:
            return self._in_windows([request._replace(prompt=prompt) for prompt in prompts], own_options)

        if not options.do_sample:
            return Stager(request.prompt, fill_all, self.windower, options, None).fill()
        random, wanted = Random(_seed(request.prompt, options)), options.num_return_sequences
        samples = [Stager(request.prompt, fill_all, self.windower, options, random).fill() for _ in range(wanted)]
        return best(list(chain(*samples)), wanted)

    def _in_windows(self, requests: Sequence[Request], options: FillOptions) -> list[list[Draft]]:
        """For prompts in which all blanks have candidates, or none."""
        generator, reward = self.generator, self.reward
        if not options.do_sample:
            generator = getattr(self.model, "search_generator", None) or generator
        judging = None if reward is None else Judging(reward, self.layout, options.batch_size * ROWS_PER_WINDOW)
        proposer = Proposer(generator, judging, self.searcher.with_generator(generator), self.windower, options)
        ranker = Ranker(generator, self.windower, options, judging if options.discriminator_weight else None)

        rows = [self._begin(request, options) for request in requests]
        write = proposer.sample if options.samples_independently else proposer.search
        self._go_through([row for row in rows if not row.is_ranked], write, options)
        self._go_through([row for row in rows if row.is_ranked], ranker.rank, options)
        return [[draft.gathered(row.plan) for draft in row.drafts] for row in rows]

    def _begin(self, request: Request, options: FillOptions) -> _Underway:
        prompt = request.prompt
        if prompt.blanks[0].candidates:
            plan = self.planner.plan_for_ranking(prompt)
        else:
            plan = self.planner.plan(prompt, merge=not options.must_change, multiline=options.multiline)
        count = options.num_return_sequences if options.samples_independently else 1  # each sample goes its own way
        return _Underway(request, plan, _seed(prompt, options), [Draft()] * count)

    def _go_through(
        self, rows: list[_Underway], propose: Callable[[list[Task]], list[list[Draft]]], options: FillOptions
    ) -> None:
        for turn in range(max((len(row.plan.windows) for row in rows), default=0)):
            going = [row for row in rows if turn < len(row.plan.windows)]
            for row in going:
                if row.is_ranked and not options.samples_independently:
                    del row.drafts[_RANKED_DRAFTS:]
            proposals = iter(propose([task for row in going for task in self._tasks(row, turn)]))
            for row in going:
                continued = [draft.then(more) for draft in row.drafts for more in next(proposals)]
                row.drafts = best(continued, options.num_return_sequences)

    def _tasks(self, row: _Underway, turn: int) -> Iterator[Task]:
        windows: dict[tuple[str, ...], Window] = {}
        for place, draft in enumerate(row.drafts):
            if draft.texts not in windows:
                parts = row.plan.shown[turn]
                windows[draft.texts] = self.windower.window(row.plan, parts, draft.texts, row.request.label)
            yield Task(windows[draft.texts], len(row.plan.windows[turn]), place, Random(f"{row.seed} {turn} {place}"))


def _seed(prompt: Prompt, options: FillOptions) -> str:
    """With a seed, a function of the prompt alone. Without, a draw from torch, so that `set_seed` has its effect."""
    if not options.do_sample:
        return ""
    if options.seed is None:
        return str(torch.randint(2**62, ()).item())
    return hashlib.sha256(
        ascii((options.seed, prompt.kept, [blank[:4] for blank in prompt.blanks])).encode()
    ).hexdigest()
