"""FSDP2: weights, gradients and optimizer state split among processes.

Accelerate's own wrapping gathers a layer each time it is called. Ranks sample for different numbers of steps, so
they would wait for each other for ever. Here each step gathers the networks that it uses once, before it starts.
"""

import os
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import Trainer
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

T = TypeVar("T")


class _Root(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T], used: nn.Module) -> T:
        for layer in _sharded(used):
            layer.unshard()
        return work()


class ShardingMixin(Trainer):
    """Checkpoints hold whole tensors, so a run can resume with any number of processes, sharded or not."""

    sharded = False
    is_fsdp_enabled: bool

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.is_deepspeed_enabled:
            raise ValueError("DeepSpeed is not supported. For a large backbone, use FSDP or lora_rank.")
        asked = self.args.fsdp or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.sharded = bool(asked) and self.args.world_size > 1
        if self.is_fsdp_enabled:
            state, self.is_fsdp_enabled = self.accelerator.state, False
            state.distributed_type, state.fsdp_plugin = PartialState().distributed_type, None

    def shard(self) -> None:
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            torch.distributed.broadcast(tensor.detach(), 0)
        self.root: Any = _Root(self.model)
        mesh = init_device_mesh(self.args.device.type, (self.args.world_size,))
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        for module in (*layers, self.root):
            part: Any = fully_shard(module, mesh=mesh, reshard_after_forward=False)
            # A causal model's layers take part in two backward passes, the first of them through the cache alone.
            part.set_reshard_after_backward(False, recurse=False)
            part.set_modules_to_backward_prefetch([part])  # the default follows the order of calls, which differs
        self.model.generator.backbone.sharded = self.model.discriminator.backbone.sharded = True

    def with_weights(self, used: nn.Module, work: Callable[[], T]) -> T:
        """`work()` under autocast, with the weights of `used` whole. Every process must call this."""
        with self.accelerator.autocast():
            return self.root(work, used) if self.sharded else work()

    def release_weights(self) -> None:
        for part in _sharded(self.root) if self.sharded else ():
            part.reshard()

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self.release_weights()
        return loss

    def _wrap_model(self, model: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
        return self.root if self.sharded else super()._wrap_model(model, *args, **kwargs)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if not self.sharded:
            return super()._save_optimizer_and_scheduler(output_dir)
        saved, keep = self.optimizer.state_dict(), self.args.should_save
        state = {at: {name: whole(value, keep) for name, value in own.items()} for at, own in saved["state"].items()}
        if keep:
            torch.save(saved | {"state": state}, Path(output_dir, OPTIMIZER_NAME))
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if not self.sharded or checkpoint is None:
            return super()._load_optimizer_and_scheduler(checkpoint)
        saved = torch.load(Path(checkpoint, OPTIMIZER_NAME), "cpu", weights_only=True, mmap=True)
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for at, own in saved["state"].items():
            own |= {name: _share(value, parameters[at]) for name, value in own.items() if value.ndim}
        self.optimizer.load_state_dict(saved)
        self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True))


def whole(tensor: Any, keep: bool = True) -> Any:
    """A copy on the CPU, or None for a process that only helps to gather it."""
    tensor = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return tensor.detach().to("cpu", copy=True).contiguous() if keep else None


def whole_weights(module: nn.Module, keep: bool = True) -> dict[str, Tensor]:
    """Tied weights come once, under their first name."""
    unique = {id(tensor): (name, tensor) for name, tensor in reversed(module.state_dict(keep_vars=True).items())}
    return {name: whole(tensor, keep) for name, tensor in unique.values()}


@torch.no_grad()
def load_weights(module: nn.Module, weights: dict[str, Tensor]) -> None:
    own = module.state_dict(keep_vars=True)
    for name, tensor in weights.items():
        own[name].copy_(_share(tensor, own[name]))


def _share(tensor: Tensor, like: Tensor) -> Tensor:
    if not isinstance(like, DTensor):
        return tensor
    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)


def _sharded(module: nn.Module) -> list[FSDPModule]:
    return [part for part in module.modules() if isinstance(part, FSDPModule)]
