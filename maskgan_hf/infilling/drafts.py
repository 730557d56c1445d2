"""A prompt's fills so far, and the results that users get."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..data.syntax import Prompt
from .plans import Answer, Plan

Result = dict[str, Any]


class Realness(NamedTuple):
    """The discriminator's view of some fills."""

    log_chance: float = 0.0  # the sum over the judged tokens of the log-probability that each is real
    tokens: int = 0

    @property
    def score(self) -> float:
        """Their geometric mean, or 0 if no token was judged."""
        return math.exp(self.log_chance / self.tokens) if self.tokens else 0.0


class Draft(NamedTuple):
    answers: tuple[Answer, ...] = ()  # one for each part so far
    texts: tuple[str, ...] = ()  # of those answers
    log_score: float = 0.0
    realness: Realness = Realness()

    @classmethod
    def of(cls, answers: list[Answer]) -> "Draft":
        texts = tuple(answer.text for answer in answers)
        return cls(tuple(answers), texts, sum(answer.log_score for answer in answers))

    def then(self, more: "Draft") -> "Draft":
        realness = Realness(
            self.realness.log_chance + more.realness.log_chance, self.realness.tokens + more.realness.tokens
        )
        return Draft(self.answers + more.answers, self.texts + more.texts, self.log_score + more.log_score, realness)

    def with_evidence(self, evidence: Sequence[float], weight: float) -> "Draft":
        answers = [
            answer._replace(log_score=answer.log_score + weight * own, evidence=own)
            for answer, own in zip(self.answers, evidence)
        ]
        return Draft.of(answers)

    @property
    def merit(self) -> tuple[float, float]:
        """The one order of drafts: by realness, if the discriminator chose among samples, and then by score."""
        return self.realness.score, self.log_score

    def gathered(self, plan: Plan) -> "Draft":
        """With an answer for each of the prompt's blanks, and not for each part."""
        answers = plan.gather(self.answers)
        return self._replace(answers=tuple(answers), texts=tuple(answer.text for answer in answers))

    def result(self, prompt: Prompt) -> Result:
        """Of a draft that has been gathered."""
        sequence, spans = prompt.splice(self.texts)
        result: Result = {"sequence": sequence, "score": math.exp(self.log_score)}
        if self.realness.tokens:
            result["discriminator_score"] = self.realness.score
        result["fills"] = [
            {
                "text": answer.text,
                "start": start,
                "end": end,
                "score": math.exp(answer.log_score),
                "finish_reason": "length" if answer.capped else "stop",
            }
            for answer, (start, end) in zip(self.answers, spans)
        ]
        for fill, answer in zip(result["fills"], self.answers):
            if answer.rivals:
                fill["candidates"] = [{"text": text, "probability": chance} for text, chance in answer.rivals]
        return result


def best(drafts: list[Draft], count: int) -> list[Draft]:
    return sorted(drafts, key=lambda draft: draft.merit, reverse=True)[:count]
