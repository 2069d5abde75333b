"""What crosses between processes. In a single process each of these does nothing."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .devices import default_device


def join_ranks(timeout_minutes: float = 30) -> torch.device:
    """Join the processes that torchrun started, over nccl on GPUs and gloo on CPUs. Returns this rank's device."""
    if "RANK" not in os.environ:
        raise ValueError("multi_gpu_train.json needs torchrun: torchrun --nproc_per_node N -m monai.bundle run ...")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else default_device()
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # With gloo beside nccl, Python objects cross between hosts and never make a GPU wait.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=timedelta(minutes=timeout_minutes))
        atexit.register(dist.destroy_process_group)
    return device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gathered[Item](items: Sequence[Item]) -> list[Item]:
    """Every rank's items, in rank order, on every rank."""
    if ranks() == 1:
        return list(items)
    parts: list[Any] = [None] * ranks()
    dist.all_gather_object(parts, list(items))
    return [item for part in parts for item in part]


def summed(values: Tensor) -> Tensor:
    """The sum over the ranks, in place."""
    if ranks() > 1:
        dist.all_reduce(values)
    return values
