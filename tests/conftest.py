import pytest
import torch
from hypothesis import HealthCheck, settings
from tiny import FAMILIES, build

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the models are too small to gain from more


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def pair(family):
    """A tiny model of each family, and its tokenizer."""
    return build(family)
