"""Gives the program the settings that an experiment of `repro explain` or `repro check --vary` asks for."""

import functools
import os
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from repro_audit import _process

SETTINGS = dict(part.partition("=")[::2] for part in os.environ.get("REPRO_RECORD_IMPOSE", "").split(",") if part)


def _pin(owner: Any, name: str, value: int) -> None:
    """Calls a function with `value` now, and whenever the program calls it with anything else."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def pinned(*args: Any, **kwargs: Any) -> Any:
        # A loader gives each worker a seed of its own, which follows from ours.
        in_worker = sys._getframe(1).f_globals.get("__name__") == "torch.utils.data._utils.worker"
        return original(*args, **kwargs) if in_worker else original(value)

    original(value)
    _process.stand_in(owner, name, pinned)


def on_flags() -> None:
    """Called before each forward too, since the program can set these in too many ways to intercept."""
    torch = sys.modules["torch"]
    setters: dict[str, Callable[[bool], object]] = {
        "onednn": torch._C._set_mkldnn_enabled,
        "cudnn_benchmark": torch._C._set_cudnn_benchmark,
        "cudnn_tf32": torch._C._set_cudnn_allow_tf32,
        "flush_denormal": torch.set_flush_denormal,
    }
    for name in setters.keys() & SETTINGS.keys():
        setters[name](SETTINGS[name] == "on")
    if "matmul_precision" in SETTINGS:
        torch.set_float32_matmul_precision(SETTINGS["matmul_precision"])
    if "deterministic" in SETTINGS:
        torch._C._set_deterministic_algorithms(SETTINGS["deterministic"] == "on", warn_only=True)
        torch._C._set_cudnn_deterministic(SETTINGS["deterministic"] == "on")
        torch._C._set_deterministic_fill_uninitialized_memory(False)


def on_torch(torch: ModuleType) -> None:
    on_flags()
    if "threads" in SETTINGS:
        _pin(torch, "set_num_threads", int(SETTINGS["threads"]))
    if "seed" in SETTINGS:
        _pin(torch, "manual_seed", int(SETTINGS["seed"]))
        for owner in (torch, torch.random):
            vars(owner).update(manual_seed=torch.manual_seed, seed=lambda: torch.manual_seed(0).initial_seed())


def attach(numpy_random: ModuleType) -> None:
    if "numpy_seed" in SETTINGS:
        _pin(numpy_random, "seed", int(SETTINGS["numpy_seed"]))
    if "private_seed" in SETTINGS:
        # Where every generator that is given no seed gets its entropy.
        numpy_random.bit_generator.randbits = random.Random(int(SETTINGS["private_seed"])).getrandbits


def on_start() -> None:
    if "python_seed" in SETTINGS:
        _pin(random, "seed", int(SETTINGS["python_seed"]))
