"""Gives Python and NumPy the seeds that an experiment of `repro explain` or `repro check --vary` asks for."""

import functools
import random
import sys
from types import ModuleType
from typing import Any

from repro_audit import _native
from repro_audit._core import process

SETTINGS = _native.overrides()


def pin(owner: Any, name: str, value: int) -> None:
    """Calls a function with `value` now, and whenever the program calls it with anything else."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def pinned(*args: Any, **kwargs: Any) -> Any:
        # A loader gives each worker a seed of its own, which follows from ours.
        in_worker = sys._getframe(1).f_globals.get("__name__") == "torch.utils.data._utils.worker"
        return original(*args, **kwargs) if in_worker else original(value)

    original(value)
    process.stand_in(owner, name, pinned)


def attach(numpy_random: ModuleType) -> None:
    if "numpy_seed" in SETTINGS:
        pin(numpy_random, "seed", int(SETTINGS["numpy_seed"]))
    if "private_seed" in SETTINGS:
        # Where every generator that is given no seed gets its entropy.
        numpy_random.bit_generator.randbits = random.Random(int(SETTINGS["private_seed"])).getrandbits


def on_start() -> None:
    if "python_seed" in SETTINGS:
        pin(random, "seed", int(SETTINGS["python_seed"]))
