"""Torch's global state, read without changing it."""

import sys
from collections.abc import Callable

import torch

from repro_audit import _native
from repro_audit._native import Step
from repro_audit._tensors import dtype_name


def _on_off(flag: bool) -> str:
    return "on" if flag else "off"


def _precision(getter: Callable[[], str]) -> str:
    try:
        return getter()
    except RuntimeError:
        # The old getters raise once the program has set precision for each backend.
        return "set for each backend"


def rank_and_world() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return distributed.get_rank(), distributed.get_world_size()


def autocast_state() -> str:
    enabled = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    return ", ".join(f"{device} {dtype_name(torch.get_autocast_dtype(device))}" for device in enabled) or "off"


def default_generator(device: torch.device) -> torch.Generator | None:
    generators = getattr(getattr(torch, device.type, None), "default_generators", ())
    return generators[device.index or 0] if generators else None


_FLAGS = (
    _native.openmp_threads,
    _native.flushes_denormals,
    torch.get_default_dtype,
    torch._C._get_mkldnn_enabled,
    torch._C._get_deterministic_algorithms,
    torch._C._get_deterministic_algorithms_warn_only,
    torch._C._get_cudnn_enabled,
    torch._C._get_cudnn_benchmark,
    torch._C._get_cudnn_deterministic,
    torch._C._get_cudnn_allow_tf32,
    torch._C._get_float32_matmul_precision,
)


def changeable_state() -> object:
    """Equal for as long as `record_runtime` would record the same, and much quicker to get."""
    try:
        return [read() for read in _FLAGS]
    except RuntimeError:
        return object()


def record_runtime(step: Step, devices: list[torch.device]) -> None:
    deterministic = _on_off(torch.are_deterministic_algorithms_enabled())
    warn_only = deterministic == "on" and torch.is_deterministic_algorithms_warn_only_enabled()
    # torch.get_num_threads() would also set up this thread's pool, and so could change what the program gets.
    threads = _native.openmp_threads() if torch._C.has_openmp else None
    facts = {
        "torch": str(torch.__version__).partition("+")[0],
        "device": devices[0].type if devices else "cpu",
        "threads": str(threads or torch.get_num_threads()),
        "cpu_dispatch": torch.backends.cpu.get_cpu_capability(),
        "onednn": _on_off(torch._C._has_mkldnn and torch._C._get_mkldnn_enabled()),
        "deterministic": "warn only" if warn_only else deterministic,
        "default_dtype": dtype_name(torch.get_default_dtype()),
        "flush_denormal": _on_off(_native.flushes_denormals()),
        "matmul_precision": _precision(torch.get_float32_matmul_precision),
    }
    if place := rank_and_world():
        facts["world_size"] = str(place[1])
    if any(device.type == "cuda" for device in devices):
        cudnn = torch.backends.cudnn
        facts |= {
            "gpu": torch.cuda.get_device_name(devices[0]),
            "cuda": str(torch.version.cuda),
            "cudnn": str(cudnn.version()) if cudnn.enabled else "off",
            "cudnn_benchmark": _on_off(cudnn.benchmark),
            "cudnn_deterministic": _on_off(cudnn.deterministic),
            "cudnn_tf32": _precision(lambda: _on_off(cudnn.allow_tf32)),
        }
    for key, value in facts.items():
        step.environment(key, value)
