"""Walks trees of modules, and sees through torch's wrappers. It uses no method that a module could override."""

import gc
import itertools
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from repro_audit._core.looking import is_a, own_attributes

# The attributes under which torch's own wrappers keep the model.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module", "_original_module")
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class Submodule(NamedTuple):
    module: nn.Module
    name: str
    parent: int  # its index
    key: str  # under which the parent has it

    @property
    def prefix(self) -> str:
        return self.name and self.name + "."


def _is_wrapped(parent: nn.Module, name: str) -> bool:
    return name in _WRAPPED or (name == "module" and is_a(parent, _PARALLEL))


def unwrapped(module: nn.Module) -> nn.Module:
    children = module._modules
    for name in (*_WRAPPED, "module"):
        if name in children and (child := children[name]) is not None and _is_wrapped(module, name):
            return unwrapped(child)
    return module


def _walk(root: nn.Module) -> Iterator[Submodule]:
    seen: set[int] = set()
    waiting = [Submodule(root, "", 0, "")]
    while waiting:
        part = waiting.pop()
        if id(part.module) in seen:
            continue
        yield part
        waiting += [
            Submodule(child, part.name if _is_wrapped(part.module, key) else part.prefix + key, len(seen), key)
            for key, child in reversed(list(part.module._modules.items()))
            if child is not None
        ]
        seen.add(id(part.module))


def submodules(root: nn.Module) -> list[Submodule]:
    return list(_walk(root))


def parameters_in(module: nn.Module) -> Iterator[torch.Tensor]:
    """A tied one comes once for each place."""
    return (value for part in _walk(module) for _, value in part.module._parameters.items() if value is not None)


def has_parameters(module: nn.Module) -> bool:
    # A walk lists all of a module's children before it looks into the first.
    own = itertools.chain([module], (child for _, child in module._modules.items() if child is not None))
    found = itertools.chain((value for part in own for _, value in part._parameters.items()), parameters_in(module))
    return any(value is not None for value in found)


def _classes_with_own_copying() -> list[type]:
    """Those whose copies can come into being with neither `Module.__init__` nor `Module.__setstate__`."""
    classes, waiting = set(), [nn.Module]
    while waiting:
        kind = waiting.pop()
        bases = (
            base
            for base in kind.__mro__
            if not base.__module__.startswith("torch.") or "parametrize" in base.__module__
        )
        if any("__setstate__" in vars(base) or "__deepcopy__" in vars(base) for base in bases):
            classes.add(kind)
        waiting += type.__subclasses__(kind)
    return list(classes)


class Census:
    """All modules of the process. They are noted as they are made, since searching a large heap takes long."""

    def __init__(self) -> None:
        self.knows_the_first = False  # none was made before we began to note them
        self._noted: list[weakref.ref[nn.Module]] = []
        self._room = 1024

    def note(self, module: nn.Module) -> None:
        self._noted.append(weakref.ref(module))
        if (count := len(self._noted)) > self._room:
            self._noted[:count] = [reference for reference in self._noted[:count] if reference() is not None]
            self._room = 1024 + 2 * len(self._noted)

    def modules(self) -> list[nn.Module]:
        if not self.knows_the_first:
            self.knows_the_first = True
            self._noted[:0] = [weakref.ref(thing) for thing in gc.get_objects() if is_a(thing, nn.Module)]
        found = [reference() for reference in self._noted]
        if classes := _classes_with_own_copying():
            found += gc.get_referrers(*classes)
        return list({id(thing): thing for thing in found if is_a(thing, nn.Module) and _is_whole(thing)}.values())


def _is_whole(module: object) -> bool:
    """Not so for one whose constructor is still running, or has failed."""
    return own_attributes(module).keys() >= {"_modules", "_parameters", "_buffers"}


census = Census()
