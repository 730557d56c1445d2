"""Getting a Transformers model ready to be a backbone, without changing the one that the caller holds."""

from copy import deepcopy
from typing import Any, TypeVar

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

from .products import FewRowLinear

Model = TypeVar("Model", bound=nn.Module)

_ALWAYS_MASKED = "maskgan_sdpa"


def structural_copy(model: Model) -> Model:
    """New layers, parameters and configs over the same memory. Only a write to a weight's values reaches `model`."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    for module in model.modules():
        tokenizer = vars(module).get("tokenizer")  # it would take longer to copy than all the layers
        shared[id(tokenizer)] = tokenizer
    for parameter in model.parameters():
        if type(parameter) is nn.Parameter:
            shared[id(parameter)] = nn.Parameter(parameter.detach(), parameter.requires_grad)
            vars(shared[id(parameter)]).update(vars(parameter))
        else:  # a quantised weight, which only its own library can rebuild
            shared[id(parameter)] = parameter
    return deepcopy(model, shared)


def check_one_device(model: nn.Module) -> None:
    """Refuse a model that a `device_map` has split or offloaded. Backbones read weights that hooks would not fetch."""
    places = {str(parameter.device) for parameter in model.parameters()}
    if "meta" in places:
        problem = "Some of this model's weights are offloaded, or were never loaded"
    elif len(places) > 1:
        problem = f"This model is split over {', '.join(sorted(places))}"
    else:
        return
    raise ValueError(
        f"{problem}, and maskgan_hf needs them all on one device. Load it with no device_map, or with one that names "
        "a single device, such as device_map='cuda:0'. If it does not fit, fill with dtype='bfloat16', "
        "or train with FSDP or lora_rank."
    )


def use_faster_layers(model: nn.Module) -> None:
    """Put layers that do the same arithmetic sooner in place of the model's own. Weights keep their names."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, FewRowLinear(layer))
            elif type(layer) is NewGELUActivation:
                setattr(parent, name, nn.GELU(approximate="tanh"))


def for_scoring(model: Model) -> Model:
    """With the faster layers, also for GPT-2's transposed ones. Only for a model that is never trained or saved."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Conv1D):
                linear = nn.Linear(layer.nx, layer.nf, device="meta")
                linear.weight, linear.bias = nn.Parameter(layer.weight.detach().T.contiguous()), layer.bias
                setattr(parent, name, linear)
    use_faster_layers(model)
    return model


def always_build_masks(model: PreTrainedModel) -> None:
    """Stop the model from looking whether it could do without an attention mask, which waits for the device.

    It still builds its masks itself, so sliding windows and the like stay its own business.
    """
    for part in model.modules():  # T5's two stacks have configs of their own
        if isinstance(part, PreTrainedModel) and part.config._attn_implementation == "sdpa":
            part.set_attn_implementation(_ALWAYS_MASKED)


def _mask_without_looking(**arguments: Any) -> Tensor:
    return sdpa_mask(**arguments | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False})


# On import, so that a model that is unpickled in another process finds them too.
AttentionInterface.register(_ALWAYS_MASKED, sdpa_attention_forward)
AttentionMaskInterface.register(_ALWAYS_MASKED, _mask_without_looking)
