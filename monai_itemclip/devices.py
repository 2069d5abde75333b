"""Which device a run uses. A GPU that cannot be used is an error, since a run on the CPU may take weeks."""

import glob
import os
import shutil
import subprocess
import sys

import torch


def default_device() -> torch.device:
    return usable_device("cuda" if torch.cuda.is_available() else "cpu", chosen=False)


def usable_device(name: torch.device | str, chosen: bool = True) -> torch.device:
    """The device, once it has done a sum. Unless the user has `chosen` it, the CPU is refused beside a GPU."""
    try:
        device = torch.device(name)
        torch.ones(1, device=device).sum().item()  # a build with no kernels for this GPU can still allocate on it
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ValueError(f"cannot use the device {str(name)!r} ({error}); try --device cpu") from error
    if device.type == "cpu" and not chosen and _has_gpu():
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        raise ValueError(
            f"this machine has an NVIDIA GPU that torch {torch.__version__}, which {build}, cannot use. Install a "
            'build that suits the driver (see `nvidia-smi`). To run on the CPU, set CUDA_VISIBLE_DEVICES="" or give '
            "--device cpu."
        )
    return device


def announce(device: torch.device, bf16: bool = False) -> None:
    kind = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"Device:  {device} ({kind}), precision {'bf16' if bf16 else 'fp32'}", file=sys.stderr)


def _has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is Slurm's word for none
        return False
    if torch.cuda.device_count() or glob.glob("/dev/nvidia[0-9]*"):
        return True
    tool = shutil.which("nvidia-smi")  # Windows and WSL have no such device files
    listing = subprocess.run([tool, "-L"], capture_output=True).stdout if tool else b""
    return listing.startswith(b"GPU") or b"version mismatch" in listing
