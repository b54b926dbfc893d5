"""Attaches to a Python process that imports NumPy or safetensors. It may never import torch, and still save results."""

from types import ModuleType

from repro_audit._core import saves
from repro_audit._launchers import pools


def attach(module: ModuleType) -> None:
    pools.install()
    saves.attach(module)
