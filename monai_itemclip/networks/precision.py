"""The precision of the arithmetic. Weights are always float32."""

import torch
from torch import Tensor


def uses_bf16(device: torch.device | str, precision: str = "auto") -> bool:
    """With "auto", wherever the processor has bfloat16 arithmetic: emulated, it is many times slower than float32."""
    if precision not in ("auto", "bf16", "fp32"):
        raise ValueError(f"expected precision to be auto, bf16 or fp32, found {precision!r}")
    if precision != "auto":
        return precision == "bf16"
    if torch.device(device).type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return torch.device(device).type == "cpu" and any(map(capabilities.get, ("amx_bf16", "avx512_bf16", "bf16")))


def autocast(device: torch.device | str, precision: str = "auto") -> torch.autocast:
    return torch.autocast(torch.device(device).type, torch.bfloat16, enabled=uses_bf16(device, precision))


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
