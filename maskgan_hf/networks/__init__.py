"""The three networks.

The generator reads its state before token t, the paper's discriminator its state after it, and the critic a state
from before it.
"""

from .critic import MaskGANCritic
from .discriminator import MaskGANDiscriminator
from .generator import LOGITS_AT_ONCE, MaskGANGenerator

__all__ = ["LOGITS_AT_ONCE", "MaskGANCritic", "MaskGANDiscriminator", "MaskGANGenerator"]
