"""The models of one stream, and the names of their tensors. Nothing here keeps a model or a replaced tensor alive."""

import collections
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import nn

from repro_audit import _collector, _native, _process
from repro_audit._dynamo import unseen
from repro_audit._model import Model, Part, Tables, Tensors
from repro_audit._modules import census, parameters_in, submodules, unwrapped
from repro_audit._native import Channel, Role
from repro_audit._tensors import gradient_of

Entry = tuple[Channel, str, torch.Tensor, Role]

# A search walks every module, and some programs make an optimizer at every step.
_MOST_SEARCHES = 32


class _Place(NamedTuple):
    """Where a tensor lies. A weak reference would break torch.utils.swap_tensors, and an id alone may be reused."""

    model: Model
    name: str
    table: Tensors
    key: str

    def holds(self, tensor: torch.Tensor) -> bool:
        try:
            return self.table[self.key] is tensor
        except KeyError:
            return False


class Models:
    def __init__(self, keep_final_state: Callable[[Model], None], forget_name: Callable[[str], None]) -> None:
        self.all: list[Model] = []
        # The ids that the optimizer at work has held since we last saw it, and so are those of the same tensors.
        self.vouched_for: set[int] = set()
        self._keep_final_state = keep_final_state
        self._forget_name = forget_name
        self._owners: dict[int, _Place] = {}  # by the tensor's id
        self._prefixes: set[str] = set()
        self._numbered = 0
        self._loose = 0
        self._searches = 0
        self._grafted = False
        self._lent_tensors: list[weakref.ref[torch.Tensor]] = []
        self._deaths: collections.deque[Part] = collections.deque()
        self._on_death = functools.partial(_native.call_undisturbed, unseen, self._note_death)
        _collector.register(self)

    def _place(self, tensor: torch.Tensor) -> _Place | None:
        at = self._owners.get(id(tensor))
        return at if at is not None and (id(tensor) in self.vouched_for or at.holds(tensor)) else None

    def owner(self, tensor: torch.Tensor) -> Model | None:
        return found.model if (found := self._place(tensor)) else None

    def name(self, tensor: torch.Tensor) -> str | None:
        return found.name if (found := self._place(tensor)) else None

    def refresh(self) -> None:
        """Follows modules that have gained, replaced or renamed tensors."""
        names = {at.name for at in self._owners.values()}
        self._owners, self._grafted = {}, False
        for model in self.all:
            if model.survivors is None and not model.is_bare:
                model.look(self._on_death)
            self._claim(model)
        for name in sorted(names - {at.name for at in self._owners.values()}):
            self._forget_name(name)

    def refresh_for(self, module: nn.Module) -> None:
        """Refreshes where that could show that the module's tensors are those of a known model."""
        parts = submodules(module)
        if any(
            model.has_changed() or any(model.index_of(part.module) is not None for part in parts) for model in self.all
        ):
            self.refresh()

    def note_graft(self, parent: nn.Module) -> None:
        self._grafted = self._grafted or any(model.index_of(parent) is not None for model in self.all)

    def follow_changes(self, *, thoroughly: bool = False) -> None:
        """Catches up with deaths and new parts. Finding parts that were taken out means looking at every one."""
        self._follow_deaths()
        if self._grafted or (thoroughly and any(model.has_lost_a_part() for model in self.all)):
            self.refresh()

    def _claim(self, model: Model) -> None:
        tables = [(it.prefix, it.weights) for it in model.tables] + [(it.prefix, it.buffers) for it in model.tables]
        for prefix, table in tables:
            for key, tensor in table.items():
                if tensor is not None and ((at := self._owners.get(id(tensor))) is None or not at.holds(tensor)):
                    self._owners[id(tensor)] = _Place(model, prefix + key, table, key)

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
        model.look(self._on_death, root)
        self.all.append(model)
        self._claim(model)
        return model

    def adopt_tensor(self, tensor: torch.Tensor, name: str | None = None) -> Model:
        if name is None:
            name = f"parameter{self._loose}"
            self._loose += 1
        model = Model("")
        model.tables = [Tables("", {self._unique(name): tensor}, {}, {})]
        self.all.append(model)
        self._claim(model)
        return model

    def drop(self, models: list[Model]) -> None:
        gone = set(models)
        self.all = [model for model in self.all if model not in gone]
        self._owners = {key: at for key, at in self._owners.items() if at.model not in gone}
        for model in gone:
            model.parts, model.tables = [], []

    def retire(self, models: list[Model]) -> None:
        for model in models:
            self._keep_final_state(model)
        if models:
            self.drop(models)

    def _note_death(self, part: Part) -> None:
        self._deaths.append(part)
        if _process.try_to_enter():
            try:
                _process.guarded(self._follow_deaths)
            finally:
                _process.leave()

    def _follow_deaths(self, *, may_have_changed: bool = True) -> None:
        while self._deaths:
            part = self._deaths.popleft()
            model = part.model
            if part.index >= len(model.parts) or model.parts[part.index] is not part:
                continue
            if model.survivors is not None:
                self._on_part_death(model, model.survivors, part.index)
            elif model.root() is not None:
                # It was taken out of its model, which the next refresh will find.
                self._disown(model, model.split_off(part.index))
            else:
                if may_have_changed and (self._grafted or model.has_lost_a_part()):
                    self.refresh()
                self._on_root_death(model)

    def _on_root_death(self, model: Model) -> None:
        """It may only have wrapped parts that live on and change, so each is followed to its own death."""
        held = {index: tensors for index, tables in enumerate(model.tables) if (tensors := tables.tensors())}
        uses = collections.Counter(id(tensor) for tensors in held.values() for tensor in tensors)
        # A tied tensor may live on in another part.
        model.alone = {index for index, tensors in held.items() if all(uses[id(tensor)] == 1 for tensor in tensors)}
        own = (index for index, tensors in held.items() if any(self.owner(tensor) is model for tensor in tensors))
        model.survivors = {index for index in own if model.parts[index]() is not None}
        model.tables = [tables._replace(children={}) for tables in model.tables]
        if not model.survivors:
            self.retire([model])
            return
        for index in sorted(held.keys() - model.survivors):
            self._on_part_death(model, model.survivors, index)

    def _on_part_death(self, model: Model, survivors: set[int], index: int) -> None:
        survivors.discard(index)
        if not survivors:
            self.retire([model])
        elif index in model.alone:
            piece = model.split_off(index)
            self._keep_final_state(piece)
            self._disown(model, piece)

    def _disown(self, model: Model, piece: Model) -> None:
        """The places keep their names, so that a refresh can tell which are lost."""
        for tensor in piece.tables[0].tensors():
            if (at := self._owners.get(id(tensor))) is not None and at.model is model:
                self._owners[id(tensor)] = at._replace(table={})

    def lend(self) -> Callable[[], None]:
        self.follow_changes(thoroughly=True)
        unwatched = [model for model in self.all if model.is_bare and not model.watched]
        # One with a callback is cleared before any finalizer runs.
        self._lent_tensors = [weakref.ref(model.tables[0].tensors()[0], id) for model in unwatched]
        lent = {model: model.tables for model in self.all if not (model.is_bare and model.watched)}
        owners = [self._owners]
        self._owners = {}
        for model in lent:
            model.tables = []

        def take_back() -> None:
            self._owners = owners.pop()
            for model in list(lent):
                model.tables = lent.pop(model)
            dropped = [model for model, tensor in zip(unwatched, self._lent_tensors) if tensor() is None]
            self._lent_tensors = []
            self.retire(dropped)
            self._follow_deaths(may_have_changed=False)

        return take_back

    def forget_unwatched(self) -> None:
        for model in self.all:
            model.versions.clear()
        self.drop([model for model in self.all if not model.watched])
        if not self.all:
            self._prefixes, self._numbered, self._loose = set(), 0, 0

    def dropped_tensors(self) -> list[Model]:
        """The bare tensors that only we still refer to."""
        control = {"": object()}
        ours = sys.getrefcount(control[""])
        bare = [(model, model.tables[0].weights) for model in self.all if model.is_bare]
        return [model for model, table in bare if all(sys.getrefcount(table[key]) <= ours for key in table)]

    def of_module(self, module: nn.Module) -> Model | None:
        """The recorded model that `module` is, or is a part of."""
        for model in self.all:
            if model.root() is module:
                return model
        owners = {self.owner(tensor) for tensor in parameters_in(module)}
        return owners.pop() if len(owners) == 1 else None

    def owners(self, tensors: Iterable[torch.Tensor]) -> list[Model]:
        return list(dict.fromkeys(owner for tensor in tensors if (owner := self.owner(tensor))))

    def adopt_holders(self, parameters: list[torch.Tensor], called: nn.Module | None) -> list[Model]:
        """Adopts the models that these parameters belong to, and returns the new ones."""
        wanted = []
        # Pruning and parametrizing move a parameter to another name.
        if any((at := self._place(tensor)) is None or at.key not in at.table for tensor in parameters):
            self.refresh()
            wanted = [tensor for tensor in parameters if id(tensor) not in self._owners]
        if not wanted:
            return []
        roots = self._find_roots({id(tensor) for tensor in wanted}, called)
        adopted = []
        for tensor in wanted:
            if self._place(tensor) is None:
                root = roots.get(id(tensor))
                adopted.append(self.adopt_tensor(tensor) if root is None else self.adopt(root))
        return adopted

    def _find_roots(self, wanted: set[int], called: nn.Module | None) -> dict[int, nn.Module]:
        """For each parameter, the module with the most tensors that holds it: the called one, or else the outermost."""
        self._searches += 1
        modules = census.modules() if self._searches <= _MOST_SEARCHES else []
        best: dict[int, tuple[tuple[int, bool, int], nn.Module]] = {}
        for module in [*modules, *([] if called is None else [called])]:
            module = unwrapped(module)
            parts = submodules(module)
            held = {id(value) for part in parts for _, value in part.module._parameters.items() if value is not None}
            rank = len(held), module is called, len(parts)
            for key in held & wanted:
                if key not in best or rank > best[key][0]:
                    best[key] = rank, module
        return {key: module for key, (_, module) in best.items()}

    def state(self, models: list[Model], *, everything: bool, final: bool = False) -> Iterator[Entry]:
        """The weights, and then the buffers. Without `everything`, frozen weights only where they may have changed."""
        for model in models:
            for name, tensor in self._named((it.prefix, it.weights) for it in model.tables):
                if tensor.requires_grad or gradient_of(tensor) is not None:
                    model.versions.pop(name, None)
                    yield Channel.weight, name, tensor, Role.compared
                elif model.has_moved(name, tensor) or everything:
                    yield Channel.weight, name, tensor, Role.frozen_final if final else Role.frozen
        for model in models:
            for name, tensor in self._named((it.prefix, it.buffers) for it in model.tables):
                yield Channel.buffer, name, tensor, Role.compared

    def _named(self, tables: Iterable[tuple[str, Tensors]]) -> list[tuple[str, torch.Tensor]]:
        """A tensor that stands in several places comes under its first name alone."""
        return [
            (prefix + key, tensor)
            for prefix, table in tables
            for key, tensor in table.items()
            if tensor is not None
            and ((at := self._owners.get(id(tensor))) is None or at.name == prefix + key or not at.holds(tensor))
        ]
