"""Linear layers in 8-bit integers, for filling on an x86 CPU."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from .sparse import SparseProduct

Model = TypeVar("Model", bound=nn.Module)

_SMALLEST_WEIGHT = 2**15  # smaller layers gain nothing
# Without VNNI, products are added in pairs in 16 bits, which 255 * 127 * 2 would overflow.
_WEIGHT_STEPS = 63
_VOCABULARY_RATIO = 16  # a layer with this many outputs for each input is an output layer


def in_int8(model: Model) -> Model:
    """A twin of `model` whose large linear layers are quantised on first use. It changes and copies no weight."""
    if any(not weight.is_cpu or weight.dtype != torch.float32 for weight in model.parameters()):
        raise ValueError("int8 needs a float32 model on the CPU. Pass device='cpu' and dtype='float32', or drop int8.")
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        raise ValueError("int8 needs an x86 CPU with AVX2. Drop int8.")
    twin = deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})
    for parent in list(twin.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear | Conv1D) and layer.weight.numel() >= _SMALLEST_WEIGHT:
                setattr(parent, name, Int8Linear(layer))
    return twin


class Int8Linear(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # models read the weight's dtype
        self.matrix = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach()
        self.sparse = SparseProduct(self.matrix, self.forward)
        self.fused: Callable[[Tensor], Sequence[Tensor]] | None = None

    @cached_property
    def product(self) -> Callable[[Tensor], Tensor]:
        if len(self.matrix) < _VOCABULARY_RATIO * self.matrix.shape[1]:
            return _product(self.matrix, scale_rows=True)
        # An output layer has a few huge inputs whose weights are tiny. Evening that out cuts its error by half.
        sizes = torch.linalg.vector_norm(self.matrix, dim=0).clamp(min=1e-30)
        product = _product(self.matrix / sizes, scale_rows=True)
        return lambda inputs: product(inputs * sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.product(inputs)
        return outputs if self.bias is None else outputs.add_(self.bias)


def fuse(layers: Sequence[Any]) -> Callable[[Tensor], Sequence[Tensor]] | None:
    """One product for int8 layers of one size and no bias that read the same normalised input. None for others."""
    if not all(isinstance(layer, Int8Linear) and layer.bias is None for layer in layers):
        return None
    if layers[0].fused is None:
        product, count = _product(torch.cat([layer.matrix for layer in layers]), scale_rows=False), len(layers)
        layers[0].fused = lambda inputs: product(inputs).chunk(count, -1) if count > 1 else [product(inputs)]
    return layers[0].fused


def _product(weight: Tensor, scale_rows: bool) -> Callable[[Tensor], Tensor]:
    """Without `scale_rows` all rows of an input share a scale, so one with an outlier would blur the others."""
    scales = weight.abs().amax(1).clamp(min=1e-30).double() / _WEIGHT_STEPS
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation")
        zeros = torch.zeros_like(scales).long()
        rounded = torch.quantize_per_channel(weight.contiguous(), scales, zeros, 0, torch.qint8)
    packed, width = torch.ops.quantized.linear_prepack(rounded, None), weight.shape[1]
    # The operators' Python wrappers take as long as a small product does.
    one_scale = torch.ops.quantized.linear_dynamic.default._op
    given_scale = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op

    def product(inputs: Tensor) -> Tensor:
        if not scale_rows or inputs.numel() == width:
            return one_scale(inputs, packed, False)
        scales = inputs.abs().amax(-1, keepdim=True).clamp_min_(1e-30)
        return given_scale(inputs / scales, 1 / 127, 128, packed).mul_(scales)

    return product
