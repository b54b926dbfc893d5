"""Reads random number generators, without drawing from them."""

import random
import struct
import sys
from collections.abc import Callable
from typing import Any

from repro_audit._native import Role, Step

Reader = Callable[[Step, str], None]
# The algorithm, its state, and the position in that.
_State = tuple[str, bytes, int | None]

_TWISTER = struct.Struct("=625I")


def _twister(words: bytes, position: int, cached: float | None) -> _State:
    return "mt19937", words + (b"" if cached is None else struct.pack("=d", cached)), position


def _of_python(state: Any) -> _State:
    _, words, cached = state
    return _twister(_TWISTER.pack(*words), words[-1], cached)


def _of_numpy(state: dict[str, Any]) -> _State:
    if state["bit_generator"] != "MT19937":
        return state["bit_generator"].lower(), repr(state).encode(), None
    position = state["state"]["pos"]
    words = state["state"]["key"].tobytes() + struct.pack("=I", position)
    return _twister(words, position, state["gauss"] if state.get("has_gauss") else None)


def _of_legacy_numpy(generator: Any) -> _State:
    return _of_numpy(generator.get_state(legacy=False))


def record_torch(step: Step, name: str, generator: Any) -> None:
    state = generator.get_state()
    step.torch_generator(name, state.data_ptr(), state.numel())


class Leads:
    """Python's and NumPy's global generators. Libraries draw from them for names and ids, so they decide nothing."""

    def __init__(self) -> None:
        self._python: tuple[object, _State] | None = None

    def record(self, step: Step) -> None:
        # Most steps draw nothing, and comparing the words is quicker than packing them.
        state = random.getstate()
        if self._python is None or self._python[0] != state:
            self._python = state, _of_python(state)
        step.generator("python", *self._python[1], Role.lead)
        if hasattr(numpy := sys.modules.get("numpy.random"), "get_state"):
            step.generator("numpy", *_of_legacy_numpy(numpy), Role.lead)


def reader_for(thing: Any) -> Reader | None:
    """None where the thing is no generator of Python, NumPy or torch."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if thing is random or (isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)):
        return lambda step, name: step.generator(name, *_of_python(thing.getstate()), Role.compared)
    if numpy and isinstance(thing, numpy.Generator):
        return lambda step, name: step.generator(name, *_of_numpy(thing.bit_generator.state), Role.compared)
    if numpy and (thing is numpy or isinstance(thing, numpy.RandomState)):
        return lambda step, name: step.generator(name, *_of_legacy_numpy(thing), Role.compared)
    if torch and isinstance(thing, torch.Generator):
        return lambda step, name: record_torch(step, name, thing)
    return None
