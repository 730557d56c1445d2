"""Asking a masked language model for the chance of given tokens at given masks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..backbones import Backbone
from ..data.layouts import pad

_LOGITS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 1024


class Question(NamedTuple):
    """What is the chance of `token` at `position` of `row`, where it is masked?"""

    row: tuple[int, ...]
    position: int
    token: int


class Answers(NamedTuple):
    """One entry for each question."""

    log_prob: Tensor
    entropy: Tensor
    state: Tensor  # [N, H], at the mask


@torch.no_grad()
def answer(backbone: Backbone, questions: Sequence[Question], device: torch.device) -> Answers:
    """Each distinct row takes one pass, however many questions are about it."""
    asked: dict[tuple[int, ...], dict[int, None]] = defaultdict(dict)
    for row, position, _ in questions:
        asked[row][position] = None
    numbers = {place: number for number, place in enumerate((row, at) for row, own in asked.items() for at in own)}
    states = torch.cat([_states(backbone, part, device) for part in _parts(asked)])

    order = torch.tensor([numbers[row, position] for row, position, _ in questions], device=device)
    tokens = torch.tensor([question.token for question in questions], device=device)
    log_probs, entropies = torch.zeros(len(questions), device=device), []
    size = max(_LOGITS_AT_ONCE // backbone.config.vocab_size, 1)
    for start in range(0, len(states), size):
        every = backbone.logits(states[start : start + size]).float().log_softmax(-1)
        entropies.append(-(every.exp() * every).sum(-1))
        is_here = (order >= start) & (order < start + size)
        log_probs = every[(order - start).clamp(0, len(every) - 1), tokens].where(is_here, log_probs)
    return Answers(log_probs, torch.cat(entropies)[order], states[order])


def _parts(asked: dict[tuple[int, ...], dict[int, None]]) -> list[list[tuple[tuple[int, ...], list[int]]]]:
    rows = [(row, list(positions)) for row, positions in asked.items()]
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]


def _states(backbone: Backbone, part: list[tuple[tuple[int, ...], list[int]]], device: torch.device) -> Tensor:
    """[N, H] for the N positions of these rows."""
    rows, positions = zip(*part)
    encoded = backbone.encode(pad(rows).to(device), torch.tensor(list(map(len, rows))))
    padded = backbone.at_positions(encoded, pad(positions).to(device))
    places = [number * padded.shape[1] + index for number, own in enumerate(positions) for index in range(len(own))]
    return padded.flatten(0, 1)[torch.tensor(places, device=device)]
