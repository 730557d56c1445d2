"""Sampling fills for a training batch from the generator's own policy, with nothing reshaping it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.layouts import NO_TOKEN, Batch
from .loop import Move, decode


def sample_fills(
    generator: Any, state: Any, batch: Batch, noise: Tensor | None = None, temperature: float = 1.0
) -> tuple[Batch, Tensor, Tensor]:
    """The batch with sampled fills, the [B, T] blanks that were a free choice, and the [B, T] entropy at those.

    `noise` [B, T + window_length] holds one uniform number for each row and step. It is random if left out.
    """
    open_ended = generator.backbone.layout.chooses_length
    rollout = _Rollout(batch, open_ended, generator.config.window_length, noise, temperature)
    switch = generator.backbone.checkpointing
    if switch:
        generator.eval()
    decode(generator, state, rollout)
    if switch:
        generator.train()
    # Autocast would go on to reuse the weights that it cast here, which carry no gradient.
    torch.clear_autocast_cache()
    width = rollout.step if rollout.open_ended else batch.targets.shape[1]
    targets, blanks, closers, following, chosen, entropy = (record[:, :width] for record in rollout.records)
    return Batch(*batch[:2], targets, blanks, closers, following), chosen, entropy


def draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """[N, V] and [N] in [0, 1) -> [N] tokens, never one of zero probability."""
    totals = probabilities.cumsum(-1)
    # With NaN in a row the search runs off its end. The loss will show the NaN; an index error would hide it.
    tokens = torch.searchsorted(totals, (1 - uniforms[:, None]) * totals[:, -1:])[:, 0]
    return tokens.clamp(max=probabilities.shape[1] - 1)


class _Rollout:
    """Each row walks through its script: the targets with the true fills taken out.

    An open-ended blank is one entry, its closer, and a row stays on it until it writes that token. A row's fills
    may add up to `limit` tokens, the length of a whole window, so any length that is real can also be sampled.
    """

    def __init__(self, batch: Batch, open_ended: bool, limit: int, noise: Tensor | None, temperature: float) -> None:
        size, device = len(batch.targets), batch.targets.device
        hidden = batch.blanks & (batch.targets != batch.closers)
        self.script, self.slots, self.after = batch.targets.masked_fill(hidden, 0), batch.blanks, batch.following
        if open_ended:
            order = hidden.int().argsort(dim=1, stable=True)
            parts = self.script, batch.blanks & ~hidden, self.after
            self.script, self.slots, self.after = (part.gather(1, order) for part in parts)
        self.slots_left = F.pad(self.slots.flip(1).cumsum(1).flip(1), (0, 1))
        self.open_ended, self.limit, self.temperature = open_ended, limit, temperature

        targets = F.pad(batch.targets * 0 if open_ended else self.script, (0, limit))
        flags = torch.zeros_like(targets, dtype=torch.bool)
        nothing = torch.full_like(targets, NO_TOKEN)
        self.records = targets, flags, nothing, nothing.clone(), flags.clone(), flags.float()
        self.noise = torch.rand(targets.shape, device=device) if noise is None else noise

        self.step = 0
        self.rows = torch.arange(size, device=device)
        self.at, self.written = torch.zeros_like(self.rows), torch.zeros_like(self.rows)
        self.begun = torch.zeros_like(self.rows, dtype=torch.bool)

    def start(self, token: int) -> Move:
        self.step = int(self.slots.any(0).int().argmax())
        self.at += self.step
        given = self.records[0][:, : self.step] = self.script[:, : self.step]
        return self._move(None, F.pad(given, (1, 0), value=token))

    def advance(self, logits: Tensor) -> Move | None:
        probabilities = (logits if self.temperature == 1 else logits.div_(self.temperature)).softmax(-1)
        tokens, entropy = self.entry.clone(), torch.zeros_like(self.entry, dtype=torch.float32)
        tokens[self.choosing] = draw(probabilities, self.noise[self.rows[self.choosing], self.step])
        entropy[self.choosing] = -probabilities.clamp(min=1e-30).log_().mul_(probabilities).sum(-1)
        values = tokens, self.in_blank, self.closers, self.following, self.choosing, entropy
        for record, value in zip(self.records, values):
            record[self.rows, self.step] = value
        self.step += 1

        self.begun = self.in_blank & (tokens != self.closers) & self.open_ended
        self.written = self.written + self.begun
        self.at = self.at + ~self.begun
        going = (self.slots_left[self.rows, self.at] > 0).nonzero()[:, 0]
        if len(going) == len(self.rows):
            return self._move(None, tokens[:, None])
        self.rows, self.at, self.written, self.begun = (
            x[going] for x in (self.rows, self.at, self.written, self.begun)
        )
        return self._move(going, tokens[going, None]) if len(going) else None

    def _move(self, rows: Tensor | None, tokens: Tensor) -> Move:
        self.entry, self.in_blank = self.script[self.rows, self.at], self.slots[self.rows, self.at]
        self.closers = self.entry.where(self.begun, NO_TOKEN)
        self.following = self.after[self.rows, self.at].where(self.begun, NO_TOKEN)
        must_close = self.begun & (self.written + self.slots_left[self.rows, self.at + 1] >= self.limit)
        self.choosing = self.in_blank & ~must_close
        return Move(rows, tokens, self.choosing, self.closers, self.following)
