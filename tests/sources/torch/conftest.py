import pytest


@pytest.fixture(autouse=True)
def seeded_weights():
    import torch

    torch.manual_seed(0)
