"""Records Python values of any nesting. Imports neither torch nor NumPy: a value can only be theirs once they are.

A value that the user hands over is recorded whole, or reported as unhashed, and may be asked for its contents. One that
is merely seen, such as an argument of a forward, is never asked: what would take that is reported as unread.
"""

import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from repro_audit import _looking
from repro_audit._looking import BYTES, EXACT, PLAIN, SEQUENCES, is_a, is_array, is_tensor
from repro_audit._native import Channel, Role, Step

_DEEPEST = 8
# A longer list of plain values is one entry.
_LONGEST_LISTED = 16
# A larger mapping of plain values among a forward's arguments is a vocabulary or the like, and no data.
_LARGEST_SEEN_MAPPING = 256
_COMMON = (*PLAIN, list, tuple, dict)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

Leaves = Iterator[tuple[str, Any]]
Children = list[tuple[object, object]]
# A leaf that stands for whatever was not read under its name.
UNREAD = object()


def _as_text(value: Any) -> str | None:
    """Text that is equal just where values are, in any process; None where the value has none."""
    if is_a(value, str):
        return str.__str__(value)
    if (elements := _looking.elements_of(value)) is not None:
        return repr(elements) if all(type(item) in PLAIN for item in elements) else None
    if not _looking.can_print(value):
        return None
    if is_a(value, os.PathLike):
        return os.fsdecode(value)
    if is_a(value, (set, frozenset)) and all(is_a(item, EXACT) for item in value):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return repr(value) if is_a(value, EXACT) or _looking.is_torch_name(value) else None


def _is_whole(value: object) -> bool:
    if type(value) in _COMMON:
        return type(value) in PLAIN
    return is_tensor(value) or is_array(value) or _looking.is_scalar(value)


def _needs_asking(value: object) -> bool:
    if type(value) in _COMMON or is_tensor(value):
        return False
    if _looking.is_scalar(value):
        return not (is_a(value, (int, float, str, *BYTES)) or _looking.can_print(value))
    return _looking.is_lazy(value)


def _asked(value: Any) -> Any:
    """What it gives when asked, in types that need no asking."""
    if "numpy" in sys.modules and hasattr(type(value), "__array__"):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            return sys.modules["numpy"].asarray(value)
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, EXACT):
        return repr(value)
    if isinstance(value, set | frozenset) and all(isinstance(item, EXACT) for item in value):
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, SEQUENCES):
        return list(value)
    return {name: getattr(value, name, None) for name in _looking.fields_of(value) or ()} or value


def _items(value: Any) -> Children | None:
    if (elements := _looking.elements_of(value)) is not None:
        return list(enumerate(elements)) if len(elements) <= _LONGEST_LISTED or _as_text(elements) is None else None
    held = _looking.dict_in(value)
    return None if held is None else list(dict.items(held))


def _attributes(value: Any) -> Children | None:
    if is_a(value, (*SEQUENCES, type, type(sys))) or (callable(value) and not _looking.has_method(value, "__len__")):
        return None
    if (fields := _looking.fields_of(value)) is not None:
        return [(name, _looking.attribute(value, name)) for name in fields]
    return list(_looking.own_attributes(value).items()) or None


def _child(name: str, key: object) -> str:
    text = str(key) if type(key) is int else _ADDRESS.sub("", str(key)).encode(errors="backslashreplace").decode()
    return f"{name}.{text}" if name else text


def _named(name: str, children: Children) -> Leaves:
    """Where a key cannot be printed, its place stands for it."""
    for place, (key, child) in enumerate(children):
        if _looking.can_print(key):
            yield _child(name, key), child
        else:
            yield name, UNREAD
            yield _child(name, place), child


def leaves(name: str, value: Any, *, ask: bool = False, lengths: bool = False, path: tuple[int, ...] = ()) -> Leaves:
    """All parts of a value, under names such as `x.0.image`.

    With `lengths`, a list has an entry of its own. That is for channels where one run may lack an entry, so that a
    longer list would otherwise pass unnoticed.
    """
    is_open = len(path) < _DEEPEST and id(value) not in path
    path = (*path, id(value))
    if _needs_asking(value):
        value = _asked(value) if ask else UNREAD
        is_open = is_open and not _looking.has_method(value, "__array__")
    children = None
    if is_open and not _is_whole(value):
        children = _items(value)
        children = _attributes(value) if children is None else children
    if children is None:
        yield name, value
        return
    if lengths and is_a(value, SEQUENCES):
        yield name, f"a list of {len(children)}"
    for child_name, child in [(_child(name, key), child) for key, child in children] if ask else _named(name, children):
        yield from leaves(child_name, child, ask=ask, lengths=lengths, path=path)


def _starts_plainly(values: Iterable[object]) -> bool:
    return all(type(item) in PLAIN for item in itertools.islice(values, _LONGEST_LISTED))


def _is_table(value: Any, in_object: bool) -> bool:
    if is_a(value, (list, tuple)):
        return in_object and _starts_plainly((list if is_a(value, list) else tuple).__iter__(value))
    held = _looking.dict_in(value)
    if held is None:
        return in_object and (elements := _looking.elements_of(value)) is not None and _starts_plainly(elements)
    return dict.__len__(held) > _LARGEST_SEEN_MAPPING and _starts_plainly(dict.values(held))


def seen_leaves(name: str, value: Any, *, in_object: bool = False, path: tuple[int, ...] = ()) -> Leaves:
    """The data in a value. Within an object, which may as well be a namespace of options, that is its tensors alone."""
    if is_tensor(value) or value is UNREAD:
        yield name, value
        return
    if in_object and (type(value) in PLAIN or (_looking.is_scalar(value) and not is_array(value))):
        return
    if _needs_asking(value):
        yield name, UNREAD
        if _looking.dict_in(value) is None and not is_a(value, SEQUENCES) and _looking.fields_of(value) is None:
            return
        in_object = True
    elif _is_whole(value):
        yield name, value
        return
    if len(path) >= _DEEPEST or id(value) in path or _is_table(value, in_object):
        return
    children = _items(value)
    if children is None and (children := _attributes(value)) is not None:
        in_object = True
    if children is None and not in_object:
        yield name, value
    for child_name, child in _named(name, children or []):
        yield from seen_leaves(child_name, child, in_object=in_object, path=(*path, id(value)))


def batch_leaves(arguments: Sequence[object], keywords: Mapping[str, object]) -> list[tuple[str, Any]]:
    """The data in a call's arguments: `input.0`, `input.labels`."""
    named = (*enumerate(arguments), *keywords.items())
    return [leaf for key, value in named if value is not None for leaf in seen_leaves(f"input.{key}", value)]


def _record_array(step: Step, channel: Channel, name: str, value: Any) -> None:
    array = sys.modules["numpy"].asarray(value)
    if array.dtype.kind in "SUMm":
        step.data(channel, name, array.tobytes())
    elif array.dtype.kind not in "biufc" or array.dtype.itemsize > (16 if array.dtype.kind == "c" else 8):
        record_leaf(step, channel, name, array.ravel().tolist(), seen=True)
    else:
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        strides = [stride // array.itemsize for stride in array.strides]
        pieces = [(array.__array_interface__["data"][0], array.shape, strides)]
        step.tensor(channel, name, (array.dtype.name, array.itemsize, array.shape, "", 0, pieces), Role.compared)


def record_leaf(step: Step, channel: Channel, name: str, value: Any, *, seen: bool = False) -> None:
    if is_tensor(value):
        from repro_audit._tensors import record_tensor

        record_tensor(step, channel, name, value)
    elif type(value) is bool:
        step.boolean(channel, name, value)
    elif is_a(value, int):
        number = int.__index__(value)
        if -(2**63) <= number < 2**63:
            step.integer(channel, name, number)
        else:
            step.text(channel, name, str(number).encode())
    elif is_a(value, float):
        step.real(channel, name, float.__float__(value))
    elif is_a(value, BYTES):
        step.data(channel, name, memoryview(value).tobytes())
    elif value is UNREAD:
        step.lead(f"unread.{name}", b"")
    elif is_array(value) and not is_a(value, str):
        _record_array(step, channel, name, value)
    elif (text := _as_text(value)) is not None:
        (step.seen_text if seen else step.text)(channel, name, text.encode(errors="backslashreplace"))
    else:
        step.unhashed(channel, name, f"a {type(value).__name__} does not show its values")


def record_value(step: Step, channel: Channel, name: str, value: object) -> None:
    """For what the user has handed over."""
    for leaf_name, leaf in leaves(name, value, ask=True, lengths=True):
        record_leaf(step, channel, leaf_name, leaf)


def record_seen(step: Step, channel: Channel, name: str, value: Any) -> None:
    """For a leaf that the user did not hand over, which may be an object that holds no data at all."""
    if type(value) is float:
        step.real(channel, name, value)
        return
    if value is not UNREAD and not _is_whole(value):
        text = _as_text(value)
        value = f"<{_looking.name_of(value)}>" if text is None else text
    record_leaf(step, channel, name, value, seen=True)
