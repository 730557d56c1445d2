"""How likely a masked language model finds the fills of a text, whatever tokenizer wrote them.

It reads the fills from left to right, with the later ones still masked. The model itself is never trained here, so
it keeps all that it knows. A small `Correction` learns where the user's text differs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones import Backbone
from ..configuration import BackboneConfig
from ..data.layouts import pad
from ..data.pieces import FilledText, Pieces, Span, padded_offsets
from .base import ZeroLinear

_LOGITS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 1024
_WIDTH = 64
_NATS = 5.0  # the usual size of a log-probability or an entropy


class _Question(NamedTuple):
    """What is the chance of `token` at `position` of `row`, where it is masked?"""

    row: tuple[int, ...]
    position: int
    token: int


class _Answers(NamedTuple):
    """One entry for each question."""

    log_prob: Tensor
    entropy: Tensor
    state: Tensor  # [N, H], at the mask
    token: Tensor  # [N, E], the embedding of the token asked about


class Correction(nn.Module):
    """What training adds to each piece's log-probability. It starts at zero."""

    def __init__(self, state_size: int, token_size: int) -> None:
        super().__init__()
        self.vectors = nn.Linear(state_size + token_size, _WIDTH)
        self.figures = nn.Linear(3, _WIDTH)
        self.output = ZeroLinear(_WIDTH + 3, 1)

    def forward(self, answers: _Answers, opens_fill: Tensor) -> Tensor:
        figures = torch.stack([answers.log_prob / _NATS, answers.entropy / _NATS, opens_fill], -1)
        vectors = torch.cat([F.normalize(part.float(), dim=-1) for part in (answers.state, answers.token)], -1)
        figures, vectors = figures.to(self.output.weight.dtype), vectors.to(self.output.weight.dtype)
        hidden = F.gelu(self.vectors(vectors) + self.figures(figures))
        return self.output(torch.cat([hidden, figures], -1))[:, 0].float()


def fill_likelihoods(
    backbone: Backbone, correction: Correction, tokenizer: Tokenizer, texts: Sequence[FilledText]
) -> Pieces:
    """The corrected log-probability of each piece that overlaps a fill."""
    questions: list[_Question] = []
    offsets: list[list[Span]] = []
    opens_fill: list[bool] = []
    for filled, encoding in zip(texts, tokenizer.encode_batch([text for text, _ in texts], add_special_tokens=False)):
        spans = encoding.offsets
        fills = _pieces_of_fills(spans, filled.spans)
        questions += _questions(encoding.ids, fills, backbone.config)
        offsets.append([spans[piece] for fill in fills for piece in fill])
        opens_fill += [piece == fill.start for fill in fills for piece in fill]

    padded = padded_offsets(offsets)
    device = correction.output.weight.device
    scores = torch.zeros(padded.shape[:2], device=device)
    if not questions:
        return Pieces(scores, padded)
    answers = _answer(backbone, questions, device)
    flat = answers.log_prob + correction(answers, torch.tensor(opens_fill, device=device).float())
    places = [row * scores.shape[1] + index for row, own in enumerate(offsets) for index in range(len(own))]
    scores = scores.flatten().index_copy(0, torch.tensor(places, device=device), flat).view_as(scores)
    return Pieces(scores, padded)


def _pieces_of_fills(pieces: Sequence[Span], fills: Sequence[Span]) -> list[range]:
    """One that overlaps two fills belongs to the first."""
    found, index = [], 0
    for start, end in fills:
        while index < len(pieces) and pieces[index][1] <= start:
            index += 1
        first = index
        while index < len(pieces) and pieces[index][0] < end:
            index += 1
        found.append(range(first, index))
    return found


def _questions(tokens: list[int], fills: list[range], config: BackboneConfig) -> Iterator[_Question]:
    """A row holds half a window on each side of its fill, and at most a window on each side of its piece."""
    window, hidden = config.window_length, list(tokens)
    for fill in fills:
        hidden[fill.start : fill.stop] = config.blank_ids * len(fill)
    for fill in fills:
        for piece in fill:
            start = max(fill.start - window // 2, piece - window, 0)
            stop = min(fill.stop + window // 2, piece + window)
            row = (*config.prefix_ids, *tokens[start:piece], *hidden[piece:stop], *config.suffix_ids)
            yield _Question(row, len(config.prefix_ids) + piece - start, tokens[piece])


@torch.no_grad()
def _answer(backbone: Backbone, questions: list[_Question], device: torch.device) -> _Answers:
    """Fills that begin alike, and are as long, share their first rows."""
    asked = {(question.row, question.position): None for question in questions}
    numbers = {place: number for number, place in enumerate(asked)}
    rows, positions = zip(*asked)
    states = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        encoded = backbone.encode(pad(rows[part]).to(device), torch.tensor(list(map(len, rows[part]))))
        states.append(backbone.at_positions(encoded, torch.tensor(positions[part], device=device)[:, None])[:, 0])

    order = torch.tensor([numbers[question.row, question.position] for question in questions], device=device)
    state, tokens = torch.cat(states)[order], torch.tensor([question.token for question in questions], device=device)
    size, log_probs, entropies = max(_LOGITS_AT_ONCE // backbone.config.vocab_size, 1), [], []
    for own_states, own_tokens in zip(state.split(size), tokens.split(size)):
        every = backbone.logits(own_states).float().log_softmax(-1)
        log_probs.append(every.gather(1, own_tokens[:, None])[:, 0])
        entropies.append(-(every.exp() * every).sum(-1))
    return _Answers(torch.cat(log_probs), torch.cat(entropies), state, backbone.token_vectors(tokens))
