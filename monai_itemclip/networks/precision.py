"""The precision of the arithmetic. Weights are always float32."""

import torch
from torch import Tensor


def uses_bf16(device: torch.device | str, precision: str = "auto") -> bool:
    """With "auto", on a GPU that has bfloat16 arithmetic, and never on a CPU.

    A CPU without it emulates it. One with it goes through oneDNN, which compiles and keeps a kernel for each shape,
    and packed batches seldom repeat a shape.
    """
    if precision not in ("auto", "bf16", "fp32"):
        raise ValueError(f"expected precision to be auto, bf16 or fp32, found {precision!r}")
    if precision != "auto":
        return precision == "bf16"
    return torch.device(device).type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def autocast(device: torch.device | str, precision: str = "auto") -> torch.autocast:
    return torch.autocast(torch.device(device).type, torch.bfloat16, enabled=uses_bf16(device, precision))


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
