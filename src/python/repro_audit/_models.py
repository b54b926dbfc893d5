"""The models of one stream, and the names of their tensors."""

import collections
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import nn

from repro_audit._modules import Graft, all_modules, submodules, unwrapped
from repro_audit._native import Channel, Role
from repro_audit._tensors import gradient_of

Tensors = Mapping[str, torch.Tensor | None]
Entry = tuple[Channel, str, torch.Tensor, Role]

# Searching all objects is slow, and some programs make an optimizer at every step.
_MOST_SEARCHES = 32


class Model:
    """Holds a module's tables of tensors and not the module, so that it can die, and its final state still be read."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.watched = False  # recorded at every step
        self.active = False  # runs or is updated in the step under way; any other model is recorded only then
        self.mode_taken = False  # in the forward under way
        self.is_bare = False  # one tensor, in no module
        self.root: Callable[[], nn.Module | None] = lambda: None
        self.weights: list[tuple[str, Tensors]] = []
        self.buffers: list[tuple[str, Tensors]] = []
        self._modes: list[tuple[weakref.ref[nn.Module], str, int]] = []
        self.versions: dict[str, tuple[int, int]] = {}
        self.survivors: dict[int, weakref.ref[nn.Module]] = {}  # by index, the parts that have outlived the root

    def look(self, root: nn.Module, graft: Graft | None = None) -> None:
        parts = submodules(root, graft)
        self.weights = [(self.prefix + prefix, part._parameters) for part, prefix, _ in parts]
        self.buffers = [(self.prefix + prefix, part._buffers) for part, prefix, _ in parts]
        self._modes = [(weakref.ref(part), prefix[:-1], parent) for part, prefix, parent in parts]

    def tensors_of(self, index: int) -> list[torch.Tensor]:
        tables = self.weights[index][1], self.buffers[index][1]
        return [tensor for table in tables for _, tensor in table.items() if tensor is not None]

    def part(self, index: int) -> nn.Module | None:
        return self._modes[index][0]()

    def split_off(self, index: int) -> "Model":
        piece = Model(self.prefix)
        piece.weights, piece.buffers = [self.weights[index]], [self.buffers[index]]
        self.weights[index] = self.buffers[index] = ("", {})
        return piece

    def mode(self) -> str | None:
        """Such as "train; norm: eval": the submodules that differ from their parents are listed."""
        if not self._modes:
            return None
        words = ["train" if getattr(part(), "training", True) else "eval" for part, _, _ in self._modes]
        differing = [f"{name}: {word}" for word, (_, name, parent) in zip(words, self._modes) if word != words[parent]]
        return "; ".join([words[0], *differing])

    def has_moved(self, name: str, tensor: torch.Tensor) -> bool:
        """Whether a frozen weight may have changed since this was last asked."""
        if tensor.is_inference() or type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.layout != torch.strided:
            return True
        before, self.versions[name] = self.versions.get(name), (tensor._version, tensor.data_ptr())
        return before != self.versions[name]


def mode_of(module: nn.Module) -> str:
    model = Model("")
    model.look(module)
    return model.mode() or ""


class _Place(NamedTuple):
    model: Model
    name: str
    table: Tensors
    key: str
    # Kept so that its id is not reused: a weak reference would break torch.utils.swap_tensors.
    tensor: torch.Tensor


class Models:
    def __init__(self, keep_final_state: Callable[[Model], None], forget_name: Callable[[str], None]) -> None:
        self.all: list[Model] = []
        self._keep_final_state = keep_final_state
        self._forget_name = forget_name
        self._owners: dict[int, _Place] = {}  # by the tensor's id
        self._prefixes: set[str] = set()
        self._numbered = 0
        self._loose = 0
        self._searches = 0

    def owner(self, tensor: torch.Tensor) -> Model | None:
        return found.model if (found := self._owners.get(id(tensor))) else None

    def name(self, tensor: torch.Tensor) -> str | None:
        return found.name if (found := self._owners.get(id(tensor))) else None

    def refresh(self, graft: Graft | None = None) -> None:
        """Follows modules that have gained, replaced or renamed tensors."""
        before, self._owners = self._owners, {}
        for model in list(self.all):
            if (root := model.root()) is not None:
                model.look(root, graft)
            self._claim(model)
        for name in {at.name for at in list(before.values())} - {at.name for at in list(self._owners.values())}:
            self._forget_name(name)

    def before_graft(self, graft: Graft) -> None:
        """A model that has died can no longer be searched for its new parts."""
        own = vars(graft[0]).get("_parameters")
        if any(table is own for model in self.all for _, table in model.weights):
            self.refresh(graft)

    def _claim(self, model: Model) -> None:
        for prefix, table in model.weights + model.buffers:
            for name, tensor in table.items():
                if tensor is not None:
                    self._owners.setdefault(id(tensor), _Place(model, prefix + name, table, name, tensor))

    def _unique(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._prefixes:
            number += 1
            name = f"{wanted}.{number}"
        self._prefixes.add(name)
        return name

    def adopt(self, root: nn.Module, name: str | None = None) -> Model:
        """With no name, the first model gets no prefix and later ones are numbered."""
        if name is None:
            name = f"model{self._numbered}" if self._numbered else ""
            self._numbered += 1
        model = Model(self._unique(name) + "/" if name else "")
        model.root = weakref.ref(root, lambda _: self._on_root_death(model))
        model.look(root)
        self.all.append(model)
        self._claim(model)
        return model

    def adopt_tensor(self, tensor: torch.Tensor, name: str | None = None) -> Model:
        if name is None:
            name = f"parameter{self._loose}"
            self._loose += 1
        model = Model("")
        model.is_bare = True
        model.weights = [("", {self._unique(name): tensor})]
        self.all.append(model)
        self._claim(model)
        return model

    def drop(self, model: Model) -> None:
        self.all = [other for other in self.all if other is not model]
        self._owners = {key: owner for key, owner in self._owners.items() if owner.model is not model}
        model.weights = model.buffers = []

    def retire(self, model: Model) -> None:
        self._keep_final_state(model)
        self.drop(model)

    def _on_root_death(self, model: Model) -> None:
        """It may only have wrapped parts that live on and change, so each is followed to its own death."""
        held = {index: tensors for index in range(len(model.weights)) if (tensors := model.tensors_of(index))}
        uses = collections.Counter(id(tensor) for tensors in held.values() for tensor in tensors)
        # A tied tensor may live on in another part.
        alone = {index for index, tensors in held.items() if all(uses[id(tensor)] == 1 for tensor in tensors)}

        def on_part_death(index: int, _: object = None) -> None:
            model.survivors.pop(index, None)
            if not model.survivors:
                self.retire(model)
            elif index in alone and model.weights:
                piece = model.split_off(index)
                self._keep_final_state(piece)
                for tensor in piece.tensors_of(0):
                    if self.owner(tensor) is model:
                        del self._owners[id(tensor)]

        own = (index for index, tensors in held.items() if any(self.owner(tensor) is model for tensor in tensors))
        living = {index: part for index in own if (part := model.part(index)) is not None}
        model.survivors = {i: weakref.ref(part, functools.partial(on_part_death, i)) for i, part in living.items()}
        if not living:
            self.retire(model)
            return
        for index in sorted(held.keys() - living.keys()):
            on_part_death(index)

    def forget_unwatched(self) -> None:
        for model in self.all:
            model.versions.clear()
            if not model.watched:
                self.drop(model)
        if not self.all:
            self._prefixes, self._numbered, self._loose = set(), 0, 0

    def dropped_tensors(self) -> list[Model]:
        """The bare tensors that only we still refer to: once in the model's table, and once among the owners."""
        control = {"": object()}
        owned = (control[""],)
        ours = sys.getrefcount(control[""])
        del owned
        bare = [(model, model.weights[0][1]) for model in self.all if model.is_bare]
        return [model for model, table in bare if all(sys.getrefcount(table[key]) <= ours for key in table)]

    def of_module(self, module: nn.Module) -> Model | None:
        """The recorded model that `module` is, or is a part of."""
        for model in self.all:
            if model.root() is module:
                return model
        owners = {self.owner(tensor) for tensor in module.parameters()}
        return owners.pop() if len(owners) == 1 else None

    def owners(self, tensors: Iterable[torch.Tensor]) -> list[Model]:
        return list(dict.fromkeys(owner for tensor in tensors if (owner := self.owner(tensor))))

    def adopt_holders(self, parameters: list[torch.Tensor], called: nn.Module | None) -> list[Model]:
        """Adopts the models that these parameters belong to, and returns the new ones."""
        wanted = []
        # Pruning and parametrizing move a parameter to another name.
        if any((at := self._owners.get(id(tensor))) is None or at.key not in at.table for tensor in parameters):
            self.refresh()
            wanted = [tensor for tensor in parameters if id(tensor) not in self._owners]
        if not wanted:
            return []
        roots = self._find_roots({id(tensor) for tensor in wanted}, called)
        adopted = []
        for tensor in wanted:
            if id(tensor) not in self._owners:
                root = roots.get(id(tensor))
                adopted.append(self.adopt_tensor(tensor) if root is None else self.adopt(root))
        return adopted

    def _find_roots(self, wanted: set[int], called: nn.Module | None) -> dict[int, nn.Module]:
        """For each parameter, the module with the most tensors that holds it: the called one, or else the outermost."""
        self._searches += 1
        modules = all_modules() if self._searches <= _MOST_SEARCHES else []
        best: dict[int, tuple[tuple[int, bool, int], nn.Module]] = {}
        for module in [*modules, *([] if called is None else [called])]:
            module = unwrapped(module)
            parts = submodules(module)
            held = {id(value) for part, _, _ in parts for _, value in part._parameters.items() if value is not None}
            rank = len(held), module is called, len(parts)
            for key in held & wanted:
                if key not in best or rank > best[key][0]:
                    best[key] = rank, module
        return {key: module for key, (_, module) in best.items()}

    def state(self, models: list[Model], *, everything: bool, final: bool = False) -> Iterator[Entry]:
        """The weights, and then the buffers. Without `everything`, frozen weights only where they may have changed."""
        for model in models:
            for name, tensor in self._named(model.weights):
                if tensor.requires_grad or gradient_of(tensor) is not None:
                    model.versions.pop(name, None)
                    yield Channel.weight, name, tensor, Role.compared
                elif model.has_moved(name, tensor) or everything:
                    yield Channel.weight, name, tensor, Role.frozen_final if final else Role.frozen
        for model in models:
            for name, tensor in self._named(model.buffers):
                yield Channel.buffer, name, tensor, Role.compared

    def _named(self, tables: list[tuple[str, Tensors]]) -> list[tuple[str, torch.Tensor]]:
        """A tensor that stands in several places comes under its first name alone."""
        return [
            (prefix + key, tensor)
            for prefix, table in tables
            for key, tensor in table.items()
            if tensor is not None
            and ((at := self._owners.get(id(tensor))) is None or at.name == prefix + key or at.key not in at.table)
        ]
