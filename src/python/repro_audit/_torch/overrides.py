"""Gives torch the settings that an experiment of `repro explain` or `repro check --vary` asks for."""

from collections.abc import Callable

import torch

from repro_audit._core.overrides import SETTINGS, pin


def set_flags() -> None:
    """Called before each forward too, since the program can set these in too many ways to intercept."""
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


def start() -> None:
    set_flags()
    if "threads" in SETTINGS:
        pin(torch, "set_num_threads", int(SETTINGS["threads"]))
    if "seed" in SETTINGS:
        pin(torch, "manual_seed", int(SETTINGS["seed"]))
        for owner in (torch, torch.random):
            vars(owner).update(manual_seed=torch.manual_seed, seed=lambda: torch.manual_seed(0).initial_seed())
