"""One model: its parts, their tables of tensors, and its mode."""

import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from repro_audit._torch.modules import Submodule, submodules

Tensors = Mapping[str, torch.Tensor | None]


class Part(weakref.ref[nn.Module]):
    """A module of a model, which is not kept alive."""

    __slots__ = ("index", "key", "model", "name", "parent")
    model: "Model"
    index: int
    parent: int  # its index
    key: str  # under which the parent has it
    name: str


class Tables(NamedTuple):
    """A module's own, which follow what the program does to it. TorchScript's have little of a dict's interface."""

    prefix: str
    weights: Tensors
    buffers: Tensors
    children: Mapping[str, nn.Module | None]

    def tensors(self) -> list[torch.Tensor]:
        return [tensor for table in (self.weights, self.buffers) for _, tensor in table.items() if tensor is not None]


_EMPTY = Tables("", {}, {}, {})


def _mode_text(flags: list[bool], parts: Sequence[Part | Submodule]) -> str:
    """Such as "train; norm: eval": the submodules that differ from their parents are listed."""
    words = ["train" if flag else "eval" for flag in flags]
    differing = [f"{part.name}: {word}" for word, part in zip(words, parts) if word != words[part.parent]]
    return "; ".join([words[0], *differing])


def mode_of(module: nn.Module) -> str:
    parts = submodules(module)
    return _mode_text([part.module.training for part in parts], parts)


class Model:
    """Holds its modules' tables and not the root, so that it can die, and its final state still be read."""

    def __init__(self) -> None:
        self.id = 0  # the state machine's
        self.watched = False
        self.parts: list[Part] = []  # none for one tensor that is in no module
        self.tables: list[Tables] = []  # one for each part
        # Once the root has died: the parts that live on, and those whose tensors are in no other.
        self.survivors: set[int] | None = None
        self.alone: set[int] = set()
        self._indices: dict[int, int] = {}  # by the id of a part
        self._size = 0
        self._flags: list[bool] = []
        self._mode: str | None = None
        self._is_mode_known = False

    @property
    def is_bare(self) -> bool:
        return not self.parts

    def root(self) -> nn.Module | None:
        return self.parts[0]() if self.parts else None

    def look(self, on_death: Callable[[Part], object], root: nn.Module | None = None) -> None:
        """With no root, looks again. The root's tables serve for that also once it has died."""
        top: Any = self.root() if root is None else root
        if top is None:
            _, weights, buffers, children = self.tables[0]
            top = types.SimpleNamespace(_parameters=weights, _buffers=buffers, _modules=children)
        found = submodules(top)
        parts = self.parts[:1]
        for index, (module, name, parent, key) in list(enumerate(found))[len(parts) :]:
            part = Part(module, on_death)
            part.model, part.index, part.parent, part.key, part.name = self, index, parent, key, name
            parts.append(part)
        self.parts = parts
        self.tables = [Tables(it.prefix, it.module._parameters, it.module._buffers, it.module._modules) for it in found]
        self._indices = {id(it.module): index for index, it in enumerate(found)}
        self._size = self._count_entries()
        self._flags, self._is_mode_known = [], False

    def _count_entries(self) -> int:
        return sum(len(weights) + len(buffers) + len(children) for _, weights, buffers, children in self.tables)

    def index_of(self, module: nn.Module) -> int | None:
        index = self._indices.get(id(module))
        return index if index is not None and self.parts[index]() is module else None

    def has_lost_a_part(self) -> bool:
        if self.survivors is not None:
            return False
        tables = self.tables
        try:
            return any(tables[part.parent].children[part.key] is not part() for part in self.parts[1:])
        except KeyError:
            return True

    def has_changed(self) -> bool:
        return (
            self.survivors is None
            and not self.is_bare
            and (self._size != self._count_entries() or self.has_lost_a_part())
        )

    def let_go_of(self, index: int) -> None:
        self.tables[index] = _EMPTY

    def forget_mode(self) -> None:
        self._is_mode_known = False

    def check_mode(self, called: nn.Module) -> None:
        """Forgets the mode unless these of its parts still agree with it."""
        for part in submodules(called) if self._is_mode_known else ():
            index = self.index_of(part.module)
            if index is None or self._flags[index] != part.module.training:
                self._is_mode_known = False
                return

    def _read_flags(self) -> list[bool]:
        return [getattr(part(), "training", True) for part in self.parts]

    def mode(self) -> str | None:
        if not self._is_mode_known and (flags := self._read_flags()) != self._flags:
            self._flags, self._mode = flags, _mode_text(flags, self.parts)
        self._is_mode_known = True
        return self._mode
