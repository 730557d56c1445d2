"""The discriminator's say in which of a window's fills is best."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor
from torch.nn import functional as F

from .. import objectives
from ..adversary import DiscriminatorReward, Verdict
from ..data.layouts import Example, Layout
from ..data.pieces import FilledText
from ..data.syntax import Prompt
from .drafts import Draft, Realness

Row = TypeVar("Row")

# Each piece makes a fill less likely, which would favour the shortest. Fitted on IMDB validation sentences.
_PIECE_BONUS = 0.6


class Rival(NamedTuple):
    """One way to fill a window, as text and as the generator's tokens."""

    text: Prompt
    draft: Draft
    example: Example


class Judging:
    """Asks the discriminator about so many fills at once."""

    def __init__(self, reward: DiscriminatorReward, layout: Layout, rows_at_once: int) -> None:
        self.reward, self.discriminator = reward, reward.discriminator
        self.layout, self.rows_at_once = layout, rows_at_once

    def realness(self, examples: Sequence[Example]) -> list[Realness]:
        found: list[Realness] = []
        for verdict in self._verdicts(examples):
            totals = objectives.log_d_rewards(verdict.logits, verdict.judged).sum(1)
            found += map(Realness, totals.tolist(), verdict.judged.sum(1).tolist())
        return found

    def weighed(self, rivals: Sequence[Rival], weight: float) -> list[Draft]:
        """The drafts, with `weight` times the discriminator's evidence added to each fill's score."""
        kind = self.discriminator.config.kind
        if kind == "ratio":
            evidence = self._from_likelihood(rivals)
        elif kind == "own":
            texts = [FilledText(*rival.text.splice(rival.draft.texts)) for rival in rivals]
            scale = self.discriminator.scale
            evidence = [own for totals in self._read(texts) for own in F.logsigmoid(scale * totals).tolist()]
        else:
            evidence = self._from_tokens([rival.example for rival in rivals])
        return [rival.draft.with_evidence(own, weight) for rival, own in zip(rivals, evidence)]

    def _from_likelihood(self, rivals: Sequence[Rival]) -> list[list[float]]:
        """Each distinct fill of a blank is read once, among the other fills of its window's first rival.

        So the passes grow with the sum of the blanks' fills, and not with the ways to combine them.
        """
        firsts = {id(rival.text): rival.draft.texts for rival in reversed(rivals)}
        texts: dict[tuple[int, int, str], FilledText] = {}
        for rival in rivals:
            for index, fill in enumerate(rival.draft.texts):
                if (id(rival.text), index, fill) not in texts:
                    others = firsts[id(rival.text)]
                    text, spans = rival.text.splice([*others[:index], fill, *others[index + 1 :]])
                    texts[id(rival.text), index, fill] = FilledText(text, [spans[index]])
        totals = self._read(list(texts.values()), _PIECE_BONUS)
        likelihoods = dict(zip(texts, (own for part in totals for own in part[:, 0].clamp(max=0).tolist())))
        # At a weight of 1 its likelihood takes the place of the generator's. The prices stay whole at any weight.
        return [
            [
                likelihoods[id(rival.text), index, answer.text] - answer.price - answer.log_score
                for index, answer in enumerate(rival.draft.answers)
            ]
            for rival in rivals
        ]

    def _read(self, texts: Sequence[FilledText], bonus: float = 0.0) -> Iterator[Tensor]:
        """Part by part, each fill's total. These are the user's own texts, with characters that the generator lacks."""
        for part in self._parts(texts):
            pieces = self.discriminator.read([filled.text for filled in part], [filled.spans for filled in part])
            yield pieces._replace(scores=pieces.scores + bonus).by_owner([filled.fill_ends for filled in part])

    def _from_tokens(self, examples: Sequence[Example]) -> list[list[float]]:
        """Its mean log-probability that the judged tokens are real, which a window's fills share evenly."""
        return [
            [realness.log_chance / realness.tokens / len(example.fills)] * len(example.fills)
            for example, realness in zip(examples, self.realness(examples))
        ]

    def _verdicts(self, examples: Sequence[Example]) -> Iterator[Verdict]:
        for part in self._parts(examples):
            yield self.reward.judge(self.layout.batch(part).to(self.discriminator.device), part)

    def _parts(self, rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
        return (rows[start : start + self.rows_at_once] for start in range(0, len(rows), self.rows_at_once))
