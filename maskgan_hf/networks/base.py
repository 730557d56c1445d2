"""What the generator and the discriminator share: a backbone, and the tokens of labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedTokenizerBase

from ..backbones import Backbone, State
from ..data.layouts import Batch
from ..saving import MaskGANPreTrainedModel


class BackboneNetwork(MaskGANPreTrainedModel):
    backbone: Backbone

    @torch.no_grad()
    def add_labels(self, labels: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        """Give each label a token past the vocabulary, which is read before the text and never written."""
        config, first = self.config, self.config.vocab_size
        self.backbone.add_tokens(labels, tokenizer)
        config.vocab_size = first + len(labels)
        config.reserved_ids = [*config.reserved_ids, *range(first, config.vocab_size)]
        config.label_ids = config.label_ids | {label: token for token, label in enumerate(labels, first)}
        for name, of_each_token in list(self.named_buffers(recurse=False)):
            setattr(self, name, F.pad(of_each_token, (0, len(labels))))

    def encode(self, batch: Batch) -> State:
        return self.backbone.encode(batch.context, batch.context_lengths)


class ZeroLinear(nn.Linear):
    """Starts at zero."""

    init_std = 0.0


def normalised(hidden: Tensor) -> Tensor:
    """Pretrained states have a few huge dimensions, which would swamp a fresh head."""
    return F.layer_norm(hidden, hidden.shape[-1:])
