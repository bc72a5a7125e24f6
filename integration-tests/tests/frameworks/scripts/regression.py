"""The small problem that the scripts train on."""

import hashlib

import torch
from torch import nn

STEPS = 40
SAVE_EVERY = 10


def new_model(dropout: float = 0.1) -> nn.Module:
    """With dropout, a resumed run needs the state of the random generator too."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Dropout(dropout), nn.Linear(64, 1))


def batch(seed: int) -> torch.Tensor:
    return torch.randn(16, 8, generator=torch.Generator().manual_seed(seed))


def loss(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(model(inputs), inputs.sin().sum(dim=1, keepdim=True))


def fingerprint(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:16]
