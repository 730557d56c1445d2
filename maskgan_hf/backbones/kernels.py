"""The same arithmetic as a model's own layers, by faster routes."""

import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional as F
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from .int8 import Int8Linear
from .sparse import SparseProduct

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_FEW_ROWS, _VERY_FEW_ROWS = 192, 48
_SMALL_WEIGHT = 2**18
_LARGE_WEIGHT = 2**17  # below this, calling oneDNN costs more than it saves


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. For the few rows of a decoding step on a CPU, oneDNN is much faster than the BLAS behind that."""
    if _suits_onednn(weight) and inputs.dtype == torch.float32:
        return _few_rows(weight, bias, inputs)
    return F.linear(inputs, weight, bias)


def bind(layer: Any, after_relu: bool = False) -> Callable[[Tensor], Tensor]:
    """A linear layer as a function, with its route chosen once. Good while the weight and the grad mode stay."""
    if isinstance(layer, Int8Linear) and layer.bias is None:
        return layer.sparse if after_relu else layer.product
    weight, bias = layer.weight, layer.bias
    if type(layer) is _Linear and _suits_onednn(weight) and not (layer._forward_hooks or layer._forward_pre_hooks):
        dense = partial(_few_rows, weight, bias)
        return SparseProduct(weight, dense) if after_relu and bias is None else dense
    # In float16, T5 keeps some layers in float32.
    return lambda inputs: layer(inputs.to(weight.dtype) if weight.is_floating_point() else inputs)


def bind_norm(layer: Any) -> Callable[[Tensor], Tensor]:
    """T5's RMS norm of a float32 input, in the weight's dtype. On a CPU, `F.rms_norm` takes twice the passes."""
    weight, epsilon = layer.weight, layer.variance_epsilon
    width, zero, plain = len(weight), weight.new_zeros(()), weight.is_cpu and weight.dtype == torch.float32

    def norm(hidden: Tensor) -> Tensor:
        if not plain:
            return F.rms_norm(hidden, [width], weight.float(), epsilon).to(weight.dtype)
        if hidden.numel() == width:
            return torch.addcmul(
                zero, hidden, weight, value=(vector_norm(hidden).item() ** 2 / width + epsilon) ** -0.5
            )
        lengths = vector_norm(hidden, dim=-1, keepdim=True)
        return (hidden * weight).mul_(torch.addcmul(zero + epsilon, lengths, lengths, value=1 / width).rsqrt_())

    return norm


def _suits_onednn(weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and not torch.is_grad_enabled()
        and weight.is_cpu
        and weight.numel() >= _LARGE_WEIGHT
        and weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


@cache
def _onednn_linear() -> Callable[..., Tensor]:
    return torch.ops.mkldnn._linear_pointwise.default._op  # its Python wrapper would cost a tenth of a small product


def _few_rows(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    rows = inputs.numel() // inputs.shape[-1]
    if not 0 < rows <= _FEW_ROWS:
        return F.linear(inputs, weight, bias)
    multiply = _onednn_linear()
    parts = torch.get_num_threads()
    if (
        rows == 1
        and bias is None
        and weight.numel() <= _SMALL_WEIGHT
        and weight.is_contiguous()
        and not len(weight) % parts
    ):
        # A share for each thread, by a call that starts sooner than oneDNN's.
        column = inputs.reshape(1, 1, -1).mT.expand(parts, -1, 1)
        return torch.bmm(weight.view(parts, -1, weight.shape[1]), column).view(*inputs.shape[:-1], -1)
    if not (1 < rows <= _VERY_FEW_ROWS and weight.is_contiguous()):
        return multiply(inputs, weight, bias, "none", [], "")
    # oneDNN repacks its second operand at each call, so that had better be the small one.
    flat = inputs.reshape(rows, -1)
    outputs = weight @ flat.T if rows < 4 else multiply(weight, flat, None, "none", [], "")
    outputs = outputs.T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)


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
