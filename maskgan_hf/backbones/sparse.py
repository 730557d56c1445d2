"""A linear layer after a ReLU, on a CPU. In a trained T5 about one input in twenty is not zero."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_DENSEST = 0.2  # above this share of inputs, the dense product is faster
_ROWS_WORTH_A_COPY = 64


class SparseProduct:
    """Adds up only the weight's columns that the inputs select, which needs the weight stored column by column.

    Any other is copied, once enough rows have come through for that to pay. Until then `dense` does the work.
    """

    def __init__(self, weight: Tensor, dense: Callable[[Tensor], Tensor]) -> None:
        self.weight, self.dense = weight, dense
        self.rows_to_go = 0 if weight.stride(0) == 1 else _ROWS_WORTH_A_COPY
        self.columns: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        width = inputs.shape[-1]
        self.rows_to_go -= inputs.numel() // width
        if self.rows_to_go > 0:
            return self.dense(inputs)
        values = inputs.numpy().ravel()  # NumPy finds what is not zero in half the time
        places = np.flatnonzero(values != 0)
        if len(places) > _DENSEST * len(values):
            return self.dense(inputs)
        if self.columns is None:
            self.columns = self.weight.detach().T.contiguous()
        if len(values) == width:
            total = np.einsum("i,ij->j", values[places], self.columns.numpy()[places])
            return torch.from_numpy(total.reshape(*inputs.shape[:-1], -1))
        starts = places.searchsorted(np.arange(0, len(values), width))
        tokens, offsets, weights = map(torch.from_numpy, (places % width, starts, values[places]))
        sums = F.embedding_bag(tokens, self.columns, offsets, mode="sum", per_sample_weights=weights)
        return sums.view(*inputs.shape[:-1], -1)
