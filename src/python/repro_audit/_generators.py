"""Reads random number generators, without drawing from them."""

import random
import struct
import sys
from collections.abc import Callable
from typing import Any

from repro_audit import _native
from repro_audit._native import Role, Step

Reader = Callable[[Step, str], None]
# The algorithm, its state, and the position in that.
_State = tuple[str, bytes, int | None]

_TWISTER = struct.Struct("=625I")


def _twister(words: bytes, position: int, cached: float | None) -> _State:
    return "mt19937", words + (b"" if cached is None else struct.pack("=d", cached)), position


def _of_python(generator: Any) -> _State:
    _, words, cached = generator.getstate()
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


def _mark_of(twister: object, cached: object) -> tuple[int, object] | None:
    """Changes whenever the state does. None where a twister's words do not lie in the object."""
    return (_native.hash_fields(twister), cached) if type(twister).__basicsize__ >= _TWISTER.size else None


class Leads:
    """Python's and NumPy's global generators. Libraries draw from them for names and ids, so they decide nothing.

    Most steps draw from neither, and asking them for their states is slow. So they are asked once they have changed.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, _State]] = {}

    def _record(self, step: Step, name: str, mark: object, read: Callable[[Any], _State], generator: object) -> None:
        known = self._known.get(name)
        if known is None or mark is None or mark != known[0]:
            known = self._known[name] = mark, read(generator)
        step.generator(name, *known[1], Role.lead)

    def record(self, step: Step) -> None:
        python = getattr(random.getstate, "__self__", None)
        self._record(step, "python", _mark_of(python, getattr(python, "gauss_next", None)), _of_python, random)
        numpy = sys.modules.get("numpy.random")
        if get_state := getattr(numpy, "get_state", None):
            holder = getattr(get_state, "__self__", None)
            mark = _mark_of(getattr(holder, "_bit_generator", None), _native.hash_fields(holder))
            self._record(step, "numpy", mark, _of_legacy_numpy, numpy)


def reader_for(thing: Any) -> Reader | None:
    """None where the thing is no generator of Python, NumPy or torch."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if thing is random or (isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom)):
        return lambda step, name: step.generator(name, *_of_python(thing), Role.compared)
    if numpy and isinstance(thing, numpy.Generator):
        return lambda step, name: step.generator(name, *_of_numpy(thing.bit_generator.state), Role.compared)
    if numpy and (thing is numpy or isinstance(thing, numpy.RandomState)):
        return lambda step, name: step.generator(name, *_of_legacy_numpy(thing), Role.compared)
    if torch and isinstance(thing, torch.Generator):
        return lambda step, name: record_torch(step, name, thing)
    return None
