"""LSTM layers over rows of unequal length, which spend nothing on padding."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from .kernels import linear

Cell = tuple[Tensor, Tensor]  # h and c, [B, H] each
Cells = list[Cell]  # one for each layer


class Stack(nn.Module):
    """LSTM layers with variational dropout before, between and after them: one mask for all of a row's steps."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(layers))
        self.dropout = float(dropout)

    def forward(
        self, inputs: Tensor, lengths: Tensor, cells: Cells | None = None, reverse: bool = False
    ) -> tuple[Tensor, Cells]:
        """[B, T, H] -> [B, T, H] and each row's last cells. Padding is never read, and its outputs are zero."""
        size, steps, width = inputs.shape
        lengths = lengths.clamp(min=1).cpu()
        places = lengths[:, None] - 1 - torch.arange(steps) if reverse else torch.arange(steps)
        places = (torch.arange(size)[:, None] * steps + places).to(inputs.device)
        packed = pack_padded_sequence(places, lengths, batch_first=True, enforce_sorted=False)
        rows = packed.data // steps
        hidden, last = inputs.flatten(0, 1).index_select(0, packed.data), []
        with _precision(inputs):
            for index, layer in enumerate(self.layers):
                run = _run_steps if inputs.device.type == "cpu" else _run_kernel
                hidden, cell = run(
                    layer, packed._replace(data=self._drop(hidden, rows, size)), cells[index] if cells else None
                )
                last.append(cell)
        padded = hidden.new_zeros(size * steps, width).index_copy_(0, packed.data, self._drop(hidden, rows, size))
        return padded.view(size, steps, width), last

    def step(self, hidden: Tensor, cells: Cells) -> tuple[Tensor, Cells]:
        after = []
        with _precision(hidden):
            for layer, (h, c) in zip(self.layers, cells):
                gates = linear(hidden, layer.weight_ih_l0, layer.bias_ih_l0)
                hidden, c = _cell(gates.add_(linear(h, layer.weight_hh_l0, layer.bias_hh_l0)), c)
                after.append((hidden, c))
        return hidden, after

    def _drop(self, hidden: Tensor, rows: Tensor, size: int) -> Tensor:
        if not (self.training and self.dropout):
            return hidden
        return hidden * F.dropout(hidden.new_ones(size, hidden.shape[1]), self.dropout)[rows]


def _precision(inputs: Tensor) -> AbstractContextManager[Any]:
    """Under bf16 autocast, cuDNN's LSTM would run in fp16 with no loss scaling."""
    return nullcontext() if inputs.is_cpu else torch.autocast(inputs.device.type, enabled=False)


def _cell(gates: Tensor, c: Tensor | None) -> Cell:
    if torch.is_autocast_enabled(gates.device.type):  # a cell adds up many small changes
        gates = gates.float()
    write, keep, content, show = gates.chunk(4, 1)
    written = write.sigmoid() * content.tanh()
    c = written if c is None else torch.addcmul(written, keep.sigmoid(), c)
    return show.sigmoid() * c.tanh(), c


def _run_kernel(layer: nn.LSTM, inputs: PackedSequence, start: Cell | None) -> tuple[Tensor, Cell]:
    output, (h, c) = layer(inputs, start and (start[0][None], start[1][None]))
    return output.data, (h[0], c[0])


class _RecurrentGradient(torch.autograd.Function):
    """Passes all steps' gates through, and gives the recurrent weight its gradient in one product, not one a step.

    By the backward pass, `read` holds the h that each step read. A first step with no state read none.
    """

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, read: list[Tensor]) -> Tensor:
        context.read, context.width = read, weight.shape[1]
        return gates.view_as(gates)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        read = torch.cat(context.read or [gradient.new_zeros(0, context.width)]).to(gradient.dtype)
        return gradient, gradient[len(gradient) - len(read) :].T @ read, None


def _run_steps(layer: nn.LSTM, inputs: PackedSequence, start: Cell | None) -> tuple[Tensor, Cell]:
    """The same as `_run_kernel`, whose backward pass on a CPU zeroes a buffer for all steps at every step."""
    weight_ih, weight_hh, bias_ih, bias_hh = layer.parameters()
    sizes = inputs.batch_sizes.tolist()
    h, c = (state[inputs.sorted_indices] for state in start) if start else (None, None)
    hs, cs = [], []
    from_inputs = F.linear(inputs.data, weight_ih, bias_ih + bias_hh)
    recurrent = weight_hh.detach().to(from_inputs.dtype).T  # once, where autocast would cast it at every step
    read: list[Tensor] = []
    for gates in _RecurrentGradient.apply(from_inputs, weight_hh, read).split(sizes):
        if h is not None:
            read.append(h[: len(gates)].detach())
            gates = torch.addmm(gates, h[: len(gates)], recurrent)
        h, c = _cell(gates, None if c is None else c[: len(gates)])
        hs.append(h)
        cs.append(c)

    def last(states: list[Tensor]) -> Tensor:
        ending = [state[going_on:] for state, going_on in zip(states, [*sizes[1:], 0]) if going_on < len(state)]
        return torch.cat(ending[::-1])[inputs.unsorted_indices]

    return torch.cat(hs), (last(hs), last(cs))
