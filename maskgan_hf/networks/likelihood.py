"""How likely a masked language model finds the fills of a text, whatever tokenizer wrote them.

It reads the fills from left to right, with the later ones still masked. The model itself is never trained here, so
it keeps all that it knows. A small `Correction` learns where the user's text differs.
"""

from collections.abc import Iterator, Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones import Backbone
from ..configuration import BackboneConfig
from ..data.pieces import FilledText, Pieces, Span, padded_offsets
from .base import ZeroLinear
from .questions import Answers, Question, answer

_WIDTH = 64
_NATS = 5.0  # the usual size of a log-probability or an entropy


class Correction(nn.Module):
    """What training adds to each piece's log-probability. It starts at zero."""

    def __init__(self, state_size: int, token_size: int) -> None:
        super().__init__()
        self.vectors = nn.Linear(state_size + token_size, _WIDTH)
        self.figures = nn.Linear(3, _WIDTH)
        self.output = ZeroLinear(_WIDTH + 3, 1)

    def forward(self, answers: Answers, tokens: Tensor, opens_fill: Tensor) -> Tensor:
        """[N], from the [N, E] embeddings of the `tokens`, and whether each is the first of its fill."""
        figures = torch.stack([answers.log_prob / _NATS, answers.entropy / _NATS, opens_fill], -1)
        vectors = torch.cat([F.normalize(part.float(), dim=-1) for part in (answers.state, tokens)], -1)
        figures, vectors = figures.to(self.output.weight.dtype), vectors.to(self.output.weight.dtype)
        hidden = F.gelu(self.vectors(vectors) + self.figures(figures))
        return self.output(torch.cat([hidden, figures], -1))[:, 0].float()


def fill_likelihoods(
    backbone: Backbone, correction: Correction, tokenizer: Tokenizer, texts: Sequence[FilledText]
) -> Pieces:
    """The corrected log-probability of each piece that overlaps a fill."""
    questions: list[Question] = []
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
    answers = answer(backbone, questions, device)
    with torch.no_grad():
        tokens = backbone.token_vectors(torch.tensor([question.token for question in questions], device=device))
    flat = answers.log_prob + correction(answers, tokens, torch.tensor(opens_fill, device=device).float())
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


def _questions(tokens: list[int], fills: list[range], config: BackboneConfig) -> Iterator[Question]:
    """A row holds half a window on each side of its fill, and at most a window on each side of its piece."""
    window, hidden = config.window_length, list(tokens)
    for fill in fills:
        hidden[fill.start : fill.stop] = config.blank_ids * len(fill)
    for fill in fills:
        for piece in fill:
            start = max(fill.start - window // 2, piece - window, 0)
            stop = min(fill.stop + window // 2, piece + window)
            row = (*config.prefix_ids, *tokens[start:piece], *hidden[piece:stop], *config.suffix_ids)
            yield Question(row, len(config.prefix_ids) + piece - start, tokens[piece])
