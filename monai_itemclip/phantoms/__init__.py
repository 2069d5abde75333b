"""Synthetic studies with findings, masks and prompts, for demos, tests and experiments. Free of torch."""

from .writing import MODALITIES, write_phantoms

__all__ = ["MODALITIES", "write_phantoms"]
