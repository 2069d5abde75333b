"""The recipe's optimizer and schedule."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.optimizers import WarmupCosineSchedule
from torch import nn


def adamw(
    network: nn.Module, lr: float, weight_decay: float, betas: Sequence[float] = (0.9, 0.98), eps: float = 1e-6
) -> torch.optim.AdamW:
    """Fused AdamW that decays matrices only: no norm, bias, summary token or scale."""
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim >= 2], "weight_decay": weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr, (betas[0], betas[1]), eps, fused=True)


def warmup_cosine(optimizer: torch.optim.Optimizer, warmup_steps: int, steps: int) -> WarmupCosineSchedule:
    """By step. The warm-up takes at most a third of the run, so that a small archive still reaches the full rate."""
    warmup = min(warmup_steps, steps // 3)
    return WarmupCosineSchedule(optimizer, warmup, steps, warmup_multiplier=1 / (warmup + 1))
