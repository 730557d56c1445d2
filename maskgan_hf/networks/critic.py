"""The critic: the return that a state can expect."""

import torch
from torch import Tensor, nn

from .. import objectives
from ..configuration import MaskGANCriticConfig
from ..saving import MaskGANPreTrainedModel
from .base import normalised


class MaskGANCritic(MaskGANPreTrainedModel):
    config_class = MaskGANCriticConfig
    base_model_prefix = "critic"
    main_input_name = "states_before"
    _keys_to_ignore_on_load_unexpected = [r"^generator\.", r"^discriminator\.", r"^search_generator\."]

    average_return: Tensor

    def __init__(self, config: MaskGANCriticConfig) -> None:
        super().__init__(config)
        self.head = nn.Sequential(
            nn.Linear(config.hidden_size, config.head_size), nn.GELU(), nn.Linear(config.head_size, 1)
        )
        self.register_buffer("average_return", torch.zeros(()))  # the moving-average baseline
        self.post_init()

    def forward(self, states_before: Tensor) -> Tensor:
        """The expected return, [B, T, H] -> [B, T]. No gradient reaches the network that the states are from."""
        if self.config.reads_generator:  # the discriminator's come normalised
            states_before = normalised(states_before)
        return self.head(states_before.detach())[..., 0].float()

    @torch.no_grad()
    def follow_returns(self, returns: Tensor, decay: float = 0.9) -> None:
        """Move the moving-average baseline towards a step's `statistics["return"]`, once that step is over."""
        total, count = returns
        mean_return = total / count.clamp(min=1)
        self.average_return.copy_(objectives.moving_average_baseline(self.average_return, mean_return, decay))
