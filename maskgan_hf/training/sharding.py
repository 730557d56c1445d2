"""Reaching the model's weights, whether this process holds them whole or FSDP2 has split them among processes.

Accelerate's own wrapping gathers a layer each time it is called. Ranks sample for different numbers of steps, so
they would wait for each other for ever. Here each step gathers the networks that it uses once, before it starts.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from ..backbones import Backbone
from ..modeling import MaskGANModel

T = TypeVar("T")
_ALIGNMENT = 64  # bytes, as PyTorch allocates


class _Root(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T], used: nn.Module) -> T:
        for layer in _sharded_parts(used):
            layer.unshard()
        return work()


class Weights:
    """Once the model is sharded, every process must make each of these calls."""

    def __init__(self, model: MaskGANModel, accelerator: Accelerator) -> None:
        self.model, self.accelerator = model, accelerator
        self.root: nn.Module | None = None  # what FSDP wraps

    @property
    def are_sharded(self) -> bool:
        return self.root is not None

    def shard(self) -> None:
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            torch.distributed.broadcast(tensor.detach(), 0)
        self.root = _Root(self.model)
        mesh = init_device_mesh(self.accelerator.device.type, (self.accelerator.num_processes,))
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        for module in (*layers, self.root):
            part: Any = fully_shard(module, mesh=mesh, reshard_after_forward=False)
            # A causal model's layers take part in two backward passes, the first of them through the cache alone.
            part.set_reshard_after_backward(False, recurse=False)
            part.set_modules_to_backward_prefetch([part])  # the default follows the order of calls, which differs
        for module in self.model.modules():
            if isinstance(module, Backbone):
                module.sharded = True

    def run(self, used: nn.Module, work: Callable[[], T]) -> T:
        """`work()` under autocast, with the weights of `used` whole until `release`."""
        with self.accelerator.autocast():
            return work() if self.root is None else self.root(work, used)

    def release(self) -> None:
        if self.root is not None:
            for part in _sharded_parts(self.root):
                part.reshard()

    def measure(self, used: nn.Module, work: Callable[[], T]) -> T:
        """As `run`, with no dropout and no gradients. Releases the weights."""
        self.model.eval()
        with torch.no_grad():
            result = self.run(used, work)
        self.release()
        return result


def make_trainable(model: MaskGANModel) -> None:
    """Float32 weights in memory of their own, with gradients for those that are to learn.

    Loaded weights lie in a mapped file at any offset. Matrix products round by their operands' alignment, so a run
    from such weights would drift from one that had never been saved.
    """
    model.float()
    for parameter in model.parameters():
        if not isinstance(parameter, DTensor) and parameter.is_cpu and parameter.data_ptr() % _ALIGNMENT:
            parameter.data = parameter.data.clone()
    model.freeze()


def whole_weights(module: nn.Module, keep: bool = True) -> dict[str, Tensor]:
    """Copies on the CPU. Tied weights come once, under their first name. Without `keep`, only helps to gather them."""
    weights, seen = {}, set()
    for name, tensor in module.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            gathered = _whole(tensor)
            if keep:
                weights[name] = gathered.to("cpu", copy=True).contiguous()
    return weights


@torch.no_grad()
def load_weights(module: nn.Module, weights: dict[str, Tensor]) -> None:
    own = module.state_dict(keep_vars=True)
    for name, tensor in weights.items():
        own[name].copy_(_share(tensor, own[name]))


def whole_optimizer_state(optimizer: torch.optim.Optimizer, keep: bool) -> dict[str, Any]:
    """Its `state_dict`, with whole tensors in place of shards. Without `keep`, only helps to gather them."""
    saved = optimizer.state_dict()
    state = {index: dict(values) for index, values in saved["state"].items()}
    for values in state.values():
        for name, value in values.items():
            if isinstance(value, DTensor):
                gathered = _whole(value)
                values[name] = gathered.cpu() if keep else None
    return saved | {"state": state}


def load_optimizer_state(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for index, values in saved["state"].items():
        for name, value in values.items():
            if isinstance(value, Tensor) and value.ndim:
                # A copy, because the file is mapped into memory and may be deleted with its checkpoint.
                values[name] = _share(value, parameters[index]).clone()
    optimizer.load_state_dict(saved)


def _whole(tensor: Tensor) -> Tensor:
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach()


def _share(tensor: Tensor, like: Tensor) -> Tensor:
    if not isinstance(like, DTensor):
        return tensor
    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)


def _sharded_parts(module: nn.Module) -> list[FSDPModule]:
    return [part for part in module.modules() if isinstance(part, FSDPModule)]
