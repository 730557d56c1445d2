"""The same arithmetic as a model's own layers, by faster routes."""

import platform

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_FEW_ROWS = 192
_LARGE_WEIGHT = 2**17  # below this, calling oneDNN costs more than it saves


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. For the few rows of a decoding step on a CPU, oneDNN is much faster than the BLAS behind that."""
    if (
        _HAS_ONEDNN
        and not torch.is_grad_enabled()
        and weight.is_cpu
        and weight.numel() >= _LARGE_WEIGHT
        and inputs.dtype == weight.dtype == torch.float32
        and 0 < inputs.numel() <= _FEW_ROWS * weight.shape[1]
        and not torch.is_autocast_enabled("cpu")
    ):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return F.linear(inputs, weight, bias)


def look_up_sparsely(table: nn.Module, tokens: Tensor) -> Tensor:
    """`table(tokens)`, without a table-sized gradient on a CPU. Some other use must make the summed gradient dense."""
    if type(table) is not nn.Embedding or not table.weight.is_cpu:
        return table(tokens)
    return F.embedding(tokens, table.weight, table.padding_idx, sparse=True)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias)


class _FusedGELU(NewGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, approximate="tanh")


def use_fast_layers(model: nn.Module) -> None:
    """Give the model's layers these routes, in place. Its weights and their names stay as they are."""
    faster: dict[type, type] = {nn.Linear: _Linear, Conv1D: _Conv1D, NewGELUActivation: _FusedGELU}
    for module in model.modules():
        module.__class__ = faster.get(type(module), type(module))
