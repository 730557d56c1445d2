"""The only place that knows which family a model belongs to."""

from .base import Backbone, State
from .loading import build_backbone, check_model_name, load_backbone, pretrained_class, start_backbone

__all__ = [
    "Backbone",
    "State",
    "build_backbone",
    "check_model_name",
    "load_backbone",
    "pretrained_class",
    "start_backbone",
]
