"""The discriminator's say in which of a window's fills is best."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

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
        if self.discriminator.config.reads_text:
            evidence = [own for part in self._parts(rivals) for own in self._from_text(part)]
        else:
            evidence = self._from_tokens([rival.example for rival in rivals])
        return [rival.draft.with_evidence(own, weight) for rival, own in zip(rivals, evidence)]

    def _from_text(self, rivals: Sequence[Rival]) -> list[list[float]]:
        """It reads the user's own text, with the line breaks and the characters that the generator may lack."""
        texts = [FilledText(*rival.text.splice(rival.draft.texts)) for rival in rivals]
        pieces = self.discriminator.read([filled.text for filled in texts], [filled.spans for filled in texts])
        ends = [filled.fill_ends for filled in texts]
        if self.discriminator.config.kind != "ratio":
            return F.logsigmoid(self.discriminator.scale * pieces.by_owner(ends)).tolist()
        of_fills = pieces._replace(scores=pieces.scores + _PIECE_BONUS).by_owner(ends)
        # At a weight of 1 its likelihood takes the place of the generator's. The prices stay whole at any weight.
        return [
            [likelihood - answer.price - answer.log_score for answer, likelihood in zip(rival.draft.answers, own)]
            for rival, own in zip(rivals, of_fills.clamp(max=0).tolist())
        ]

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
