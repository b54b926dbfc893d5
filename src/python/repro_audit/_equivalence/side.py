"""What the hooks tell a run, whichever part it plays."""

import collections
import dataclasses
import os
from typing import Any, NamedTuple

import torch
from torch import nn

from repro_audit import _native
from repro_audit._core.masking import say
from repro_audit._equivalence import exchange, layers, shards, tf32, zero
from repro_audit._equivalence.exchange import Key, Shard
from repro_audit._equivalence.layers import Model
from repro_audit._torch import runtime


@dataclasses.dataclass
class Pass:
    """A call of an outermost module, in this run."""

    trains: bool
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    own: Any = None  # for the side


class Gradient(NamedTuple):
    name: str
    weight: torch.Tensor
    copies: list[Shard] | None  # None where it has no gradient
    scale: float = 1  # that a fused optimizer has yet to take out


class Side:
    def __init__(self) -> None:
        self.number = 1  # of the step
        self.rank, self.ranks = int(os.environ.get("RANK") or 0), 1
        self.models: list[Model] = []
        self.names: dict[int, str] = {}  # by the id of a module: A's name for it
        self.is_compiled = self.has_had_gradients = False
        self.tf32: set[str] = set()  # the kinds of operator that it rounds so
        self._model_of: dict[int, Model] = {}  # by the id of a module
        self._weight_names: dict[int, str] = {}
        self._begun: set[int] = set()  # in this step: models, by their ids

    def begin_pass(self, module: nn.Module, trains: bool) -> Pass:
        if not self.models:
            self.rank, self.ranks = runtime.rank_and_world() or (0, 1)
            exchange.claim(self.rank)
        if id(module) not in self._model_of:
            model = layers.model_of(module, f"model{len(self.models)}/" if self.models else "", self._weight_names)
            self.models.append(model)
            self._model_of = {id(it): model for it in model.modules.values()} | self._model_of
            with torch.no_grad():
                self.add_model(model)
        with torch.no_grad():
            self._begin(self._model_of[id(module)])
        return Pass(trains)

    def _begin(self, model: Model) -> None:
        if id(model) not in self._begun:
            self._begun.add(id(model))
            self.tf32 |= self.tf32_of(model)
            self.begin_model(model)

    def tf32_of(self, model: Model) -> set[str]:
        return tf32.kinds_for(model.weights.values())

    def hides_operators(self) -> bool:
        modules = (it for model in self.models for it in model.modules.values())
        return self.is_compiled or any(type(it).__name__.endswith("ScriptModule") for it in modules)

    def before_update(self, parameters: list[torch.Tensor], scale: float = 1) -> None:
        """One that is in no module is a model of its own."""
        _native.tell_guard_of_training()
        partitioned = any(zero.is_partitioned(it) for model in self.models for it in model.weights.values())
        loose = [it for it in parameters if id(it) not in self._weight_names and it.grad is not None]
        if loose and not partitioned:
            names = {f"parameter{len(self.models)}.{number}": it for number, it in enumerate(loose)}
            self._weight_names |= {id(it): name for name, it in names.items()}
            self.models.append(Model({}, {}, names))
            self.add_model(self.models[-1])
        updated = set(map(id, parameters))
        for model in self.models:
            gradients = []
            for name, weight in model.weights.items():
                if zero.is_partitioned(weight) and (shard := zero.gradient_of(weight, loose)) is not None:
                    gradients.append(Gradient(name, weight, [shard]))
                elif id(weight) in updated and not zero.is_partitioned(weight):
                    copies = None if weight.grad is None else shards.copies_of(weight.grad)
                    gradients.append(Gradient(name, weight, copies, scale))
            if gradients:
                self._begin(model)
                self.take_gradients(gradients)

    def end_step(self, *, is_end: bool) -> None:
        if is_end and self.number == 1 and self.has_had_gradients:
            exchange.give_up(say("a program computes gradients, and no optimizer of torch was seen to step"))
        for model in self.models if is_end else ():
            if all(map(_native.can_read, model.weights.values())):
                self._begin(model)
        self.finish(is_end)
        self.number += 1
        self._begun = set()

    def add_model(self, model: Model) -> None: ...
    def begin_model(self, model: Model) -> None: ...
    def take_gradients(self, gradients: list[Gradient]) -> None: ...
    def before_dropout(self) -> None: ...
    def finish(self, is_end: bool) -> None: ...
    def enter(self, current: Pass, name: str, module: nn.Module, inputs: dict[Key, torch.Tensor]) -> None: ...

    # Each returns what is to stand in for the tensor, or None.

    def value(self, current: Pass, key: Key, tensor: torch.Tensor, is_repeat: bool) -> torch.Tensor | None:
        return None

    def gradient(self, current: Pass, key: Key, tensor: torch.Tensor) -> torch.Tensor | None:
        return None

    def mask(self, current: Pass, key: Key, tensor: torch.Tensor, keeps: torch.Tensor) -> torch.Tensor | None:
        """`keeps` says which elements of the tensor dropout keeps."""
        return None

    def operands(self, kind: str, module: str | None, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Of an operator that TF32 would round, in this module's own code."""
        return arguments

    def draw(self, signature: str, tensor: torch.Tensor) -> torch.Tensor | None:
        return None
