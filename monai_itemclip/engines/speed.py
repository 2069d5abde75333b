"""Choices that change how fast a network trains, and nothing that it stores."""

from typing import Any

import torch

from ..networks import ItemCLIP, StudyEncoder


def speed_up(
    network: ItemCLIP,
    compile_layers: bool = False,
    packed_kernel: bool = False,
    device: torch.device | str | None = None,
) -> ItemCLIP:
    """Move the network to `device`, and set how the ViT's layers train. Scoring always takes the portable path.

    Args:
        compile_layers: `torch.compile` all but the attention itself.
        packed_kernel: attend over all of a batch's groups in one FlashAttention call, instead of one call for each
            run of equal groups.
    """
    blocks: Any = network.vision.blocks if isinstance(network.vision, StudyEncoder) else ()
    if (compile_layers or packed_kernel) and not blocks:
        raise ValueError("compile_layers and packed_kernel are for a StudyEncoder; set them to false with this tower")
    for block in blocks:
        block.compiled, block.packed_kernel = compile_layers, packed_kernel
    return network.to(device)
