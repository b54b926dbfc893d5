"""Records Python values of any nesting. Imports neither torch nor NumPy: a value can only be theirs once they are."""

import dataclasses
import enum
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from repro_audit import _native
from repro_audit._native import Channel, Role, Step

_DEEPEST = 8
# A longer list of plain values is one entry.
_LONGEST_LISTED = 16
_PLAIN = (bool, int, float, str, type(None))
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def is_tensor(value: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and isinstance(value, tensor)


def _is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def _key(key: object) -> str:
    return _ADDRESS.sub("", str(key)).encode(errors="backslashreplace").decode()


def _children(value: object) -> list[tuple[object, object]] | None:
    """None for a value that is recorded whole."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        plain = len(value) > _LONGEST_LISTED and all(type(item) in _PLAIN for item in value)
        return None if plain else list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if isinstance(value, (*_PLAIN, enum.Enum)) or is_tensor(value):
        return None
    if callable(value) and not hasattr(value, "__len__"):
        return None
    # Such as a graph batch or a namespace. Private attributes may hold the data, or a reference to anything.
    fields = getattr(value, "__dict__", {}) if not isinstance(value, type(sys)) else {}
    wanted = [
        (key, item) for key, item in fields.items() if key[:1] != "_" or isinstance(item, Mapping) or is_tensor(item)
    ]
    return wanted or None  # type: ignore[return-value]


def leaves(name: str, value: object, path: tuple[int, ...] = ()) -> Iterator[tuple[str, object]]:
    """The parts of a value, under names such as `input.0.image`."""
    children = _children(value) if len(path) < _DEEPEST and id(value) not in path else None
    if children is None:
        yield name, value
        return
    for key, child in children:
        yield from leaves(f"{name}.{_key(key)}" if name else _key(key), child, (*path, id(value)))


def batch_leaves(arguments: Sequence[object], keywords: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """The parts of a call's arguments: `input.0`, `input.labels`."""
    for key, value in (*enumerate(arguments), *keywords.items()):
        yield from leaves(f"input.{key}", value)


def _record_array(step: Step, channel: Channel, name: str, value: Any) -> None:
    array = sys.modules["numpy"].asarray(value)
    if array.dtype.kind not in "biufc" or array.dtype.itemsize > (16 if array.dtype.kind == "c" else 8):
        record_leaf(step, channel, name, array.tolist())
        return
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    piece = array.__array_interface__["data"][0], array.shape, [stride // array.itemsize for stride in array.strides]
    step.tensor(channel, name, (array.dtype.name, array.itemsize, array.shape, "", 0, [piece]), Role.compared)


def _as_text(value: object) -> str | None:
    """Text that is equal for equal values in any process; None where the value shows none."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(_ADDRESS.sub("", repr(item)) for item in value)) + "}"
    if isinstance(value, Mapping) or type(value).__repr__ is object.__repr__:
        return None
    return _ADDRESS.sub("", repr(value))


def record_leaf(step: Step, channel: Channel, name: str, value: Any) -> None:
    if is_tensor(value):
        from repro_audit._tensors import record_tensor

        record_tensor(step, channel, name, value)
    elif isinstance(value, bool):
        step.boolean(channel, name, value)
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        step.integer(channel, name, int(value))
    elif isinstance(value, float):
        step.real(channel, name, float(value))
    elif isinstance(value, bytes | bytearray | memoryview):
        step.data(channel, name, bytes(value))
    elif _is_array(value):
        _record_array(step, channel, name, value)
    elif (text := _as_text(value)) is not None:
        step.text(channel, name, text.encode(errors="backslashreplace"))
    else:
        step.unhashed(channel, name, f"a {type(value).__name__} shows no values")


def record_value(step: Step, channel: Channel, name: str, value: object) -> None:
    for leaf_name, leaf in leaves(name, value):
        record_leaf(step, channel, leaf_name, leaf)


def record_seen(step: Step, channel: Channel, name: str, value: Any) -> None:
    """For a value that the user did not hand over: it may be a secret, or an object that holds no data at all."""
    if isinstance(value, str) and _native.is_secret_name(name):
        value = "***"
    elif not isinstance(value, (*_PLAIN, enum.Enum, bytes, list, tuple, set, frozenset, os.PathLike, range, slice)):
        known = is_tensor(value) or _is_array(value) or type(value).__module__ == "torch"
        value = value if known else f"<{getattr(value, '__qualname__', type(value).__name__)}>"
    record_leaf(step, channel, name, value)
