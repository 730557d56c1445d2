"""What the generator makes of fills that are already written."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ..data.layouts import Example
from ..networks import MaskGANGenerator
from ..networks.questions import Question, answer
from .places import count_words

JOIN_WEIGHT = 0.2  # enough to sink half a word; at 0.5 it began to cost exact fills
# A model that is told each length would always find the shortest likeliest, so its scores are taken per word.
_PER_WORD = 0.75


class Hidden(NamedTuple):
    """One fill of an example, to be judged with the others still hidden. Only a masked model goes past the first."""

    example: Example
    blank: int

    @property
    def tokens(self) -> list[int]:
        return self.example.fills[self.blank]


def per_word(log_prob: float, text: str, join: float) -> float:
    """The score of a fill by a model that is told lengths and reads from left to right."""
    return log_prob / count_words(text) ** _PER_WORD + JOIN_WEIGHT * join


def candidate_log_probs(generator: MaskGANGenerator, fills: Sequence[Hidden], batch_size: int) -> list[list[float]]:
    """Of each token of each fill, and of its closer if it has one."""
    if generator.config.is_masked:
        questions = [list(_questions(generator, fill)) for fill in fills]
        log_probs = iter(answer(generator.backbone, list(chain(*questions)), generator.device).log_prob.tolist())
        return [list(islice(log_probs, len(own))) for own in questions]
    examples, closers = [fill.example for fill in fills], int(generator.backbone.layout.chooses_length)
    of_all_fills = _token_log_probs(generator, examples, batch_size)
    return [own[: len(example.fills[0]) + closers] for example, own in zip(examples, of_all_fills)]


def _questions(generator: MaskGANGenerator, fill: Hidden) -> Iterator[Question]:
    """The first token's row is the same for all candidates that are as long, and so for all blanks of one token."""
    example, config = fill.example, generator.config
    row = generator.backbone.layout.context(example)
    before = example._replace(kept=example.kept[: fill.blank + 1], fills=example.fills[: fill.blank])
    for position, token in enumerate(
        example.fills[fill.blank], len(config.prefix_ids + before.label_tokens + before.tokens)
    ):
        yield Question(tuple(row), position, token)
        row[position] = token


def join_log_probs(generator: MaskGANGenerator, examples: Sequence[Example], batch_size: int) -> list[list[float]]:
    """How well each fill leads into the text after it, for a model that is told lengths and so never ends a fill.

    The kept token after each blank is hidden too, and this is its log-probability. Half a word makes it low.
    """
    widened = []
    for example in examples:
        fills = [fill + after[:1] for fill, after in zip(example.fills, example.kept[1:])]
        widened.append(
            example._replace(kept=[example.kept[0], *(after[1:] for after in example.kept[1:])], fills=fills)
        )
    joins = []
    for example, wide, log_probs in zip(examples, widened, _token_log_probs(generator, widened, batch_size)):
        remaining = iter(log_probs)
        per_fill = [list(islice(remaining, len(fill))) for fill in wide.fills]
        joins.append([sum(own[len(fill) :]) for own, fill in zip(per_fill, example.fills)])
    return joins


def neighbour_log_probs(generator: MaskGANGenerator, examples: Sequence[Example]) -> list[list[float]]:
    """How well each fill suits the text around it, for a masked model, in one pass.

    The kept token on each side of a fill is hidden, and this is the sum of their log-probabilities.
    """
    config, questions = generator.config, []
    places = [_neighbours(example, len(config.prefix_ids + example.label_tokens)) for example in examples]
    for example, own in zip(examples, places):
        text = config.prefix_ids + example.label_tokens + example.tokens + config.suffix_ids
        hidden = set(chain(*own))
        row = tuple(config.blank_ids[0] if place in hidden else token for place, token in enumerate(text))
        questions += [Question(row, place, text[place]) for place in chain(*own)]
    log_probs = iter(answer(generator.backbone, questions, generator.device).log_prob.tolist() if questions else ())
    return [[sum(islice(log_probs, len(pair))) for pair in own] for own in places]


def _neighbours(example: Example, offset: int) -> list[list[int]]:
    """For each fill, the positions of the kept tokens that touch it."""
    places, end = [], offset
    for before, fill, after in zip(example.kept, example.fills, example.kept[1:]):
        start = end + len(before)
        end = start + len(fill)
        places.append([place for place, kept in ((start - 1, before), (end, after)) if kept])
    return places


def _token_log_probs(
    generator: MaskGANGenerator, examples: Sequence[Example], batch_size: int
) -> Iterator[list[float]]:
    for start in range(0, len(examples), batch_size):
        batch = generator.backbone.layout.batch(examples[start : start + batch_size])
        log_probs = generator(*batch.to(generator.device)).log_prob.cpu()
        for row, blanks in zip(log_probs, batch.blanks):
            yield row[blanks].tolist()
