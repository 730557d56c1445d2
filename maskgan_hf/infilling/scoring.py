"""What the generator makes of fills that are already written."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import torch
from torch.nn import functional as F

from ..data.layouts import Example, pad
from ..networks import LOGITS_AT_ONCE, MaskGANGenerator


def fill_log_probs(generator: MaskGANGenerator, examples: Sequence[Example], batch_size: int) -> list[list[float]]:
    """The generator's log-probability of each fill of each example, closer included."""
    closers = int(generator.backbone.layout.chooses_length)
    totals = []
    for example, log_probs in zip(examples, _token_log_probs(generator, examples, batch_size)):
        remaining = iter(log_probs)
        totals.append([sum(islice(remaining, len(fill) + closers)) for fill in example.fills])
    return totals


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


def neighbour_log_probs(generator: MaskGANGenerator, examples: Sequence[Example], batch_size: int) -> list[list[float]]:
    """How well each fill suits the text around it, for a masked model, in one pass.

    The kept token on each side of a fill is hidden, and this is the sum of their log-probabilities.
    """
    config, found = generator.config, []
    for start in range(0, len(examples), batch_size):
        part = examples[start : start + batch_size]
        texts = [config.prefix_ids + example.label_tokens + example.tokens + config.suffix_ids for example in part]
        places = [_neighbours(example, len(config.prefix_ids + example.label_tokens)) for example in part]
        hidden = [(row, place) for row, own in enumerate(places) for place in sorted(set(chain(*own)))]
        log_probs = dict(zip(hidden, _masked_log_probs(generator, texts, hidden)))
        found += [[sum(log_probs[row, place] for place in pair) for pair in own] for row, own in enumerate(places)]
    return found


def _neighbours(example: Example, offset: int) -> list[list[int]]:
    """For each fill, the positions of the kept tokens that touch it."""
    places, end = [], offset
    for before, fill, after in zip(example.kept, example.fills, example.kept[1:]):
        start = end + len(before)
        end = start + len(fill)
        places.append([place for place, kept in ((start - 1, before), (end, after)) if kept])
    return places


def _masked_log_probs(
    generator: MaskGANGenerator, texts: list[list[int]], hidden: list[tuple[int, int]]
) -> list[float]:
    """Of the tokens at these rows and positions, which are in reading order, when all are masked at once."""
    if not hidden:
        return []
    backbone, context = generator.backbone, pad(texts)
    places = tuple(torch.tensor(hidden).T)
    tokens = context[places].to(generator.device)
    context[places] = generator.config.blank_ids[0]
    states = backbone.at_every_mask(backbone.encode(context.to(generator.device), torch.tensor(list(map(len, texts)))))
    size = max(LOGITS_AT_ONCE // generator.config.vocab_size, 1)
    losses = [
        F.cross_entropy(backbone.logits(chunk).float(), own, reduction="none")
        for chunk, own in zip(states.split(size), tokens.split(size))
    ]
    return (-torch.cat(losses)).tolist()


def _token_log_probs(
    generator: MaskGANGenerator, examples: Sequence[Example], batch_size: int
) -> Iterator[list[float]]:
    for start in range(0, len(examples), batch_size):
        batch = generator.backbone.layout.batch(examples[start : start + batch_size])
        log_probs = generator(*batch.to(generator.device)).log_prob.cpu()
        for row, blanks in zip(log_probs, batch.blanks):
            yield row[blanks].tolist()
