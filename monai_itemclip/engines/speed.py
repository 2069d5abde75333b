"""Choices that change how fast a network trains, and nothing that it stores."""

from ..networks import ItemCLIP
from ..networks.blocks import Block


def speed_up(network: ItemCLIP, compile_layers: bool = False, packed_kernel: bool = False) -> ItemCLIP:
    """Set how the ViT's layers run in training. Scoring always takes the portable path.

    Args:
        compile_layers: `torch.compile` all but the attention itself.
        packed_kernel: attend over all of a batch's groups in one FlashAttention call, instead of one call for each
            run of equal groups.
    """
    blocks = getattr(network.vision, "blocks", ())
    if (compile_layers or packed_kernel) and not blocks:
        raise ValueError("compile_layers and packed_kernel are for a StudyEncoder; set them to false with this tower")
    for block in blocks:
        assert isinstance(block, Block)
        block.compiled, block.packed_kernel = compile_layers, packed_kernel
    return network
