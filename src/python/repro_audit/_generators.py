"""Reads random number generators, without drawing from them."""

import random
import struct
import sys
from collections.abc import Callable
from typing import Any

from repro_audit._native import Role, Step

Reader = Callable[[Step, str], None]

_TWISTER = struct.Struct("=625I")


def _twister(step: Step, name: str, words: bytes, position: int, cached: float | None, role: Role) -> None:
    step.generator(name, "mt19937", words + (b"" if cached is None else struct.pack("=d", cached)), position, role)


def _record_python(step: Step, name: str, generator: Any, role: Role) -> None:
    _, words, cached = generator.getstate()
    _twister(step, name, _TWISTER.pack(*words), words[-1], cached, role)


def _record_numpy(step: Step, name: str, state: dict[str, Any], role: Role) -> None:
    if state["bit_generator"] != "MT19937":
        step.generator(name, state["bit_generator"].lower(), repr(state).encode(), None, role)
        return
    position = state["state"]["pos"]
    words = state["state"]["key"].tobytes() + struct.pack("=I", position)
    _twister(step, name, words, position, state["gauss"] if state.get("has_gauss") else None, role)


def record_torch(step: Step, name: str, generator: Any) -> None:
    state = generator.get_state()
    step.torch_generator(name, state.data_ptr(), state.numel())


def record_leads(step: Step) -> None:
    """Python's and NumPy's global generators. Libraries draw from them for names and ids, so they decide nothing."""
    _record_python(step, "python", random, Role.lead)
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        _record_numpy(step, "numpy", get_state(legacy=False), Role.lead)


def reader_for(thing: Any) -> Reader | None:
    """None where the thing is no generator of Python, NumPy or torch."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if thing is random or (isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)):
        return lambda step, name: _record_python(step, name, thing, Role.compared)
    if numpy and isinstance(thing, numpy.Generator):
        return lambda step, name: _record_numpy(step, name, thing.bit_generator.state, Role.compared)
    if numpy and (thing is numpy or isinstance(thing, numpy.RandomState)):
        return lambda step, name: _record_numpy(step, name, thing.get_state(legacy=False), Role.compared)
    if torch and isinstance(thing, torch.Generator):
        return lambda step, name: record_torch(step, name, thing)
    return None
