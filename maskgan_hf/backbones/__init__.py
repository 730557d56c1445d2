"""The only place that knows which family a model belongs to."""

from .base import Backbone, State, lengths_through
from .families import build_backbone, is_masked_model, longest_window, pretrained_class, start_backbone
from .int8 import in_int8
from .recurrence import LSTMLayer
from .sparse import store_for_filling
from .wrapping import check_one_device, for_scoring, structural_copy

__all__ = [
    "Backbone",
    "LSTMLayer",
    "State",
    "build_backbone",
    "check_one_device",
    "for_scoring",
    "in_int8",
    "is_masked_model",
    "lengths_through",
    "longest_window",
    "pretrained_class",
    "start_backbone",
    "store_for_filling",
    "structural_copy",
]
