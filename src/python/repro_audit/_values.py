"""Records Python values of any nesting. Imports neither torch nor NumPy: a value can only be theirs once they are.

A value that the user hands over is recorded whole, or reported as unhashed. Of a value that is merely seen, such as an
argument of a forward, only what looks like data is taken.
"""

import collections
import dataclasses
import datetime
import enum
import itertools
import numbers
import os
import re
import sys
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from repro_audit import _native
from repro_audit._native import Channel, Role, Step

_DEEPEST = 8
# A longer list of plain values is one entry.
_LONGEST_LISTED = 16
# A larger mapping of plain values among a forward's arguments is a vocabulary or the like, and no data.
_LARGEST_SEEN_MAPPING = 256
_PLAIN = (bool, int, float, str, type(None))
_SEQUENCES = (list, tuple, collections.deque, ValuesView, ItemsView)
_BYTES = (bytes, bytearray, memoryview)
# Their repr shows all that there is to them.
_EXACT = (*_PLAIN, numbers.Number, enum.Enum, range, slice, datetime.date, datetime.time, datetime.timedelta)
_TORCH_NAMES = {("torch", "dtype"), ("torch", "device"), ("torch", "layout")}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

Leaves = Iterator[tuple[str, Any]]


def _is_tensor(value: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and isinstance(value, tensor)


def _is_array(value: object) -> bool:
    """NumPy's, or what NumPy can read, such as a data frame."""
    return "numpy" in sys.modules and hasattr(type(value), "__array__")


def _as_text(value: Any) -> str | None:
    """Text that is equal just where values are, in any process; None where the value has none."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, _EXACT) or (type(value).__module__, type(value).__name__) in _TORCH_NAMES:
        return repr(value)
    if isinstance(value, _SEQUENCES) and all(type(item) in _PLAIN for item in value):
        return repr(list(value))
    if isinstance(value, set | frozenset) and all(isinstance(item, _EXACT) for item in value):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return None


def _is_whole(value: object) -> bool:
    if type(value) in _PLAIN or type(value) in (list, tuple, dict):
        return type(value) in _PLAIN
    return _is_tensor(value) or isinstance(value, (*_EXACT, *_BYTES, os.PathLike, set, frozenset)) or _is_array(value)


def _items(value: Any) -> list[tuple[object, object]] | None:
    if type(value) is not tuple and isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, _SEQUENCES) and (len(value) <= _LONGEST_LISTED or _as_text(value) is None):
        return list(enumerate(value))
    return None


def _attributes(value: Any) -> list[tuple[object, object]] | None:
    if isinstance(value, (*_SEQUENCES, type, type(sys))) or (callable(value) and not hasattr(value, "__len__")):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return list(getattr(value, "__dict__", {}).items()) or None


def _child(name: str, key: object) -> str:
    text = str(key) if type(key) is int else _ADDRESS.sub("", str(key)).encode(errors="backslashreplace").decode()
    return f"{name}.{text}" if name else text


def leaves(name: str, value: Any, *, lengths: bool = False, path: tuple[int, ...] = ()) -> Leaves:
    """All parts of a value, under names such as `x.0.image`.

    With `lengths`, a list has an entry of its own. That is for channels where one run may lack an entry, so that a
    longer list would otherwise pass unnoticed.
    """
    children = None
    if not _is_whole(value) and len(path) < _DEEPEST and id(value) not in path:
        children = _items(value)
        children = _attributes(value) if children is None else children
    if children is None:
        yield name, value
        return
    if lengths and isinstance(value, _SEQUENCES):
        yield name, f"a list of {len(children)}"
    for key, child in children:
        yield from leaves(_child(name, key), child, lengths=lengths, path=(*path, id(value)))


def _starts_plainly(values: Any) -> bool:
    return all(type(item) in _PLAIN for item in itertools.islice(values, _LONGEST_LISTED))


def seen_leaves(name: str, value: Any, *, in_object: bool = False, path: tuple[int, ...] = ()) -> Leaves:
    """The data in a value. Within an object, which may as well be a namespace of options, that is its tensors alone."""
    if _is_whole(value):
        if not in_object or _is_tensor(value) or _is_array(value):
            yield name, value
        return
    is_table = isinstance(value, Mapping) and len(value) > _LARGEST_SEEN_MAPPING and _starts_plainly(value.values())
    is_plain_list = in_object and isinstance(value, _SEQUENCES) and _starts_plainly(value)
    if is_table or is_plain_list or len(path) >= _DEEPEST or id(value) in path:
        return
    children = _items(value)
    if children is None and (children := _attributes(value)) is not None:
        in_object = True
    if children is None and not in_object:
        yield name, value
    for key, child in children or ():
        yield from seen_leaves(_child(name, key), child, in_object=in_object, path=(*path, id(value)))


def batch_leaves(arguments: Sequence[object], keywords: Mapping[str, object]) -> list[tuple[str, Any]]:
    """The data in a call's arguments: `input.0`, `input.labels`."""
    named = (*enumerate(arguments), *keywords.items())
    return [leaf for key, value in named if value is not None for leaf in seen_leaves(f"input.{key}", value)]


def _record_array(step: Step, channel: Channel, name: str, value: Any) -> None:
    try:
        array = sys.modules["numpy"].asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        step.unhashed(channel, name, str(error))
        return
    if array.dtype.kind in "SUMm":
        step.data(channel, name, array.tobytes())
    elif array.dtype.kind not in "biufc" or array.dtype.itemsize > (16 if array.dtype.kind == "c" else 8):
        record_leaf(step, channel, name, array.ravel().tolist())
    else:
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        strides = [stride // array.itemsize for stride in array.strides]
        pieces = [(array.__array_interface__["data"][0], array.shape, strides)]
        step.tensor(channel, name, (array.dtype.name, array.itemsize, array.shape, "", 0, pieces), Role.compared)


def record_leaf(step: Step, channel: Channel, name: str, value: Any) -> None:
    if _is_tensor(value):
        from repro_audit._tensors import record_tensor

        record_tensor(step, channel, name, value)
    elif isinstance(value, bool):
        step.boolean(channel, name, value)
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        step.integer(channel, name, int(value))
    elif isinstance(value, float):
        step.real(channel, name, float(value))
    elif isinstance(value, _BYTES):
        step.data(channel, name, bytes(value))
    elif not isinstance(value, str) and _is_array(value):
        _record_array(step, channel, name, value)
    elif (text := _as_text(value)) is not None:
        step.text(channel, name, text.encode(errors="backslashreplace"))
    else:
        step.unhashed(channel, name, f"a {type(value).__name__} does not show its values")


def record_value(step: Step, channel: Channel, name: str, value: object) -> None:
    for leaf_name, leaf in leaves(name, value, lengths=channel is not Channel.optimizer):
        record_leaf(step, channel, leaf_name, leaf)


def record_seen(step: Step, channel: Channel, name: str, value: Any) -> None:
    """For a leaf that the user did not hand over: it may be a secret, or an object that holds no data at all."""
    if type(value) is float:
        step.real(channel, name, value)
        return
    if isinstance(value, str) and _native.is_secret_name(name):
        value = "***"
    elif not _is_whole(value) and (text := _as_text(value)) is not None:
        value = text
    elif not _is_whole(value):
        value = f"<{getattr(value, '__qualname__', type(value).__name__)}>"
    record_leaf(step, channel, name, value)
