"""Prompts that one search or one ranking cannot fill: with named blanks, forced words, or only some candidates.

A trial fills every blank freely, so that each stage sees words in the place of the blanks still to come. Then:

1. For each name, and each blank with forced words, some fills are proposed and the best in all its places is taken.
2. The blanks that have candidates are ranked.
3. The others are written.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from random import Random

from ..data.syntax import Blank, Prompt
from ..decoding.rules import STOPS
from ..decoding.wording import Wording, ban
from .constraints import is_steered, meets
from .drafts import Draft, best
from .framing import frames
from .options import FillOptions
from .places import places_of
from .plans import Answer
from .ranking import with_rivals
from .windows import Windower

FillAll = Callable[[Sequence[Prompt], FillOptions], list[list[Draft]]]  # with an answer for each blank
Partial = dict[int, Answer]  # the answers so far, by blank

_PROPOSALS = 8
_OF_EACH_FRAME = 2


def needs_stages(prompt: Prompt) -> bool:
    kinds = {bool(blank.candidates) for blank in prompt.blanks}
    return len(kinds) > 1 or bool(_groups(prompt))


class Stager:
    """For one prompt. With `random`, it draws one result and does not search for the best."""

    def __init__(
        self, prompt: Prompt, fill_all: FillAll, windower: Windower, options: FillOptions, random: Random | None
    ) -> None:
        self.prompt, self.fill_all, self.windower, self.random = prompt, fill_all, windower, random
        self.wanted = 1 if random else options.num_return_sequences
        self.options = replace(options, candidates=None, num_return_sequences=min(self.wanted, options.num_beams))
        if random:
            self.options = replace(self.options, seed=random.getrandbits(62))
        self.trials: list[Draft] = []

    def fill(self) -> list[Draft]:
        prompt, groups = self.prompt, _groups(self.prompt)
        grouped = set(chain(*groups))
        others = [index for index in range(len(prompt.blanks)) if index not in grouped]
        ranked = [index for index in others if prompt.blanks[index].candidates]
        written = [index for index in others if not prompt.blanks[index].candidates]
        if len(prompt.blanks) > 1:
            free = [Blank(text=blank.text) if blank.candidates else blank for blank in prompt.blanks]
            count = max(_PROPOSALS, self.wanted) if any(len(group) > 1 for group in groups) else 1
            (self.trials,) = self.fill_all([Prompt(prompt.kept, free)], self._giving(count))
            if not self.trials:
                return []

        partials: list[Partial] = [{}]
        for group in groups:
            partials = self._pruned([more for partial in partials for more in self._with_group(partial, group)])
        if ranked:
            partials = self._pruned(self._with_ranked(partials, ranked))
        if not written:
            return [_as_draft(partial) for partial in partials]
        found = self.fill_all([self._asking(partial, written) for partial in partials], self._giving(self.wanted))
        drafts = [
            _as_draft(partial | dict(zip(written, draft.answers)))._replace(realness=draft.realness)
            for partial, own in zip(partials, found)
            for draft in own
        ]
        return best(drafts, self.wanted)

    def _with_group(self, partial: Partial, group: list[int]) -> list[Partial]:
        """One fill for all these blanks, for each fill that is proposed."""
        blank, asked = self.prompt.blanks[group[0]], self._asking(partial, group)
        proposed = [Answer(text, 0.0) for text in blank.candidates] or self._proposals(partial, group, asked)
        scored = [answer for answer in proposed if 0 < self._tokens(answer) <= self.windower.length]
        if not scored:  # they are too long, so each keeps the score that it was written with
            margins = self.windower.planner.margins(asked)
            return [
                partial
                | {index: own._replace(text=left + own.text + right) for index, (left, right) in zip(group, margins)}
                for own in proposed
            ]

        prompts = [asked._replace(blanks=[blank._replace(candidates=(own.text,))] * len(group)) for own in scored]
        drafts = [draft for (draft,) in self.fill_all(prompts, self._ranking(1))]
        totals = [Answer(own.text, draft.log_score) for own, draft in zip(scored, drafts)]
        rivals = with_rivals(totals) if blank.candidates else ()
        return [
            partial
            | {index: answer._replace(rivals=rivals, capped=own.capped) for index, answer in zip(group, draft.answers)}
            for own, draft in zip(scored, drafts)
        ]

    def _proposals(self, partial: Partial, group: list[int], asked: Prompt) -> list[Answer]:
        blank = self.prompt.blanks[group[0]]
        if _is_framed(blank):
            return self._around_forced_words(self._asking(partial, group[:1]))
        answers = _distinct(trial.answers[index] for trial in self.trials for index in group)
        proposed = answers[: max(2 * _PROPOSALS, self.wanted)]
        # One place's fill may end in a mark that another would double, or lack the capital that another needs.
        meets_stop = any(after[:1] in tuple(STOPS) for after in asked.kept[1:]) and not blank.pattern
        proposed = _preferring(proposed, lambda answer: not (meets_stop and answer.text[-1] in STOPS))
        starts_sentence = any(place.starts_sentence for place in places_of(asked, self.windower.vocabulary))
        return _preferring(proposed, lambda answer: not (starts_sentence and answer.text[0].islower()))

    def _around_forced_words(self, asked: Prompt) -> list[Answer]:
        (blank,) = asked.blanks
        ways = frames(blank, places_of(asked, self.windower.vocabulary)[0])
        proposed = [Answer(way.inside.kept[0], 0.0) for way in ways if not way.inside.blanks]
        with_gaps = [way for way in ways if way.inside.blanks]
        count = max(_OF_EACH_FRAME, math.ceil(self.wanted / max(len(with_gaps), 1)))
        found = self.fill_all([way.within(*asked.kept) for way in with_gaps], self._giving(count))
        for way, drafts in zip(with_gaps, found):
            proposed += [Answer(way.inside.splice(draft.texts)[0], draft.log_score) for draft in drafts]

        # Each gap has kept the rules alone, and the whole fill has to keep them too.
        wording = Wording(ban(blank.bad_words, ()), old=blank.text if self.options.must_change and blank.text else None)
        allowed = [
            own for own in _distinct(proposed) if meets(own.text, blank) and wording.allows(own.text, ends_fill=True)
        ]
        return _preferring(allowed, lambda answer: self._tokens(answer) <= (self.options.max_new_tokens or math.inf))

    def _tokens(self, answer: Answer) -> int:
        return len(self.windower.vocabulary.encode(answer.text))

    def _with_ranked(self, partials: list[Partial], ranked: list[int]) -> list[Partial]:
        found = self.fill_all([self._asking(partial, ranked) for partial in partials], self._ranking(self.wanted))
        return [partial | dict(zip(ranked, draft.answers)) for partial, own in zip(partials, found) for draft in own]

    def _pruned(self, partials: list[Partial]) -> list[Partial]:
        """The best few, or one that is drawn in proportion to its score."""

        def merit(partial: Partial) -> float:
            noise = -math.log(self.random.expovariate(1) or 1e-300) if self.random else 0.0
            return sum(answer.log_score for answer in partial.values()) / self.options.temperature + noise

        return sorted(partials, key=merit, reverse=True)[: self.wanted]

    def _asking(self, partial: Mapping[int, Answer], indices: Sequence[int]) -> Prompt:
        """The prompt with only these blanks. Each other one has its answer, or else its fill in the best trial."""
        kept, blanks, wanted = [[self.prompt.kept[0]]], [], set(indices)
        for index, (blank, after) in enumerate(zip(self.prompt.blanks, self.prompt.kept[1:])):
            if index in wanted:
                blanks.append(blank)
                kept.append([after])
            else:
                kept[-1] += [(partial.get(index) or self.trials[0].answers[index]).text, after]
        return Prompt(["".join(parts) for parts in kept], blanks)

    def _giving(self, count: int) -> FillOptions:
        if self.options.samples_independently:
            return replace(
                self.options,
                num_return_sequences=count,
                num_candidates=self.options.num_candidates if count == 1 else 1,
            )
        return replace(self.options, num_return_sequences=count, num_beams=max(count, self.options.num_beams))

    def _ranking(self, count: int) -> FillOptions:
        beams = 1 if self.options.samples_independently else count
        return replace(self.options, num_return_sequences=count, num_beams=beams, num_candidates=1)


def _groups(prompt: Prompt) -> list[list[int]]:
    """The blanks of each name that has several, and each other blank whose forced words are to be set in place."""
    counts = Counter(blank.name for blank in prompt.blanks)
    groups: dict[str | int, list[int]] = {}
    for index, blank in enumerate(prompt.blanks):
        if blank.name and counts[blank.name] > 1:
            groups.setdefault(blank.name, []).append(index)
        elif _is_framed(blank):
            groups[index] = [index]
    return list(groups.values())


def _distinct(answers: Iterable[Answer]) -> list[Answer]:
    """Without their margins, the best first, and each text once."""
    by_text: dict[str, Answer] = {}
    for answer in sorted(answers, key=lambda answer: answer.log_score, reverse=True):
        by_text.setdefault(answer.text.strip(), answer._replace(text=answer.text.strip()))
    return list(by_text.values())


def _preferring(proposed: list[Answer], is_fit: Callable[[Answer], bool]) -> list[Answer]:
    return list(filter(is_fit, proposed)) or proposed


def _is_framed(blank: Blank) -> bool:
    return bool(blank.force_words) and not blank.candidates and not is_steered(blank)


def _as_draft(partial: Partial) -> Draft:
    return Draft.of([partial[index] for index in sorted(partial)])
