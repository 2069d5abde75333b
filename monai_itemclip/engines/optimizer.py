"""The recipe's optimizer and schedule."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.optimizers import WarmupCosineSchedule
from torch import Tensor, nn


def adamw(
    network: nn.Module,
    lr: float,
    weight_decay: float,
    betas: Sequence[float] = (0.9, 0.98),
    eps: float = 1e-6,
    muon_lr: float = 0.0,
) -> torch.optim.AdamW:
    """Fused AdamW that decays matrices only: no norm, bias, summary token or scale.

    With `muon_lr`, the linear maps follow Muon at that rate instead, which small networks learn much sooner from.
    """
    linear = {module.weight for module in network.modules() if muon_lr and isinstance(module, nn.Linear)}
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {"params": [each for each in trained if each.ndim >= 2 and each not in linear], "weight_decay": weight_decay},
        {"params": [each for each in trained if each.ndim < 2], "weight_decay": 0.0},
    ]
    if muon_lr:
        groups.append(
            {"params": [each for each in trained if each in linear], "weight_decay": weight_decay, "lr": muon_lr}
        )
    return (_AdamWWithMuon if muon_lr else torch.optim.AdamW)(groups, lr, (betas[0], betas[1]), eps, fused=True)


class _AdamWWithMuon(torch.optim.AdamW):
    """Its last group follows Muon (Jordan et al., 2024): Nesterov momentum, with all singular values set near 1.

    torch's own Muon takes matrices only, and computes in bfloat16, which many CPUs only emulate.
    """

    def step(self, closure: Any = None) -> Any:
        group = self.param_groups.pop()
        try:
            loss = super().step(closure)
        finally:
            self.param_groups.append(group)
        with torch.no_grad():
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                # AdamW's loader expects a step in every state.
                state = self.state.setdefault(weight, {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)})
                momentum = state["momentum"].lerp_(weight.grad, 1 - group["betas"][0])
                update = _orthogonalised(weight.grad.lerp(momentum, group["betas"][0]))
                size = 0.2 * max(weight.shape) ** 0.5  # that of an AdamW update, so that rates compare
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"] * size)
        return loss


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def warmup_cosine(optimizer: torch.optim.Optimizer, warmup_steps: int, steps: int) -> WarmupCosineSchedule:
    """By step. The warm-up takes at most a third of the run, so that a small archive still reaches the full rate."""
    warmup = min(warmup_steps, steps // 3)
    return WarmupCosineSchedule(optimizer, warmup, steps, warmup_multiplier=1 / (warmup + 1))
