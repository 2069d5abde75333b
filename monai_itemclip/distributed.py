"""What crosses between processes. In a single process each of these does nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch.distributed as dist

Item = TypeVar("Item")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gathered(items: Sequence[Item]) -> list[Item]:
    """Every rank's items, in rank order, on every rank."""
    if ranks() == 1:
        return list(items)
    parts: list[Any] = [None] * ranks()
    dist.all_gather_object(parts, list(items))
    return [item for part in parts for item in part]
