"""Optimizers and their schedulers, recorded under the names that LibTorch's have."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from repro_audit import _values
from repro_audit._looking import is_a
from repro_audit._models import Models
from repro_audit._native import Channel, Role, Step
from repro_audit._tensors import record_tensor

# These choose a kernel, and are leads.
_IMPLEMENTATION = ("foreach", "fused", "capturable")
_NOT_SETTINGS = {"params", "param_names", "initial_lr", *_IMPLEMENTATION}
# LibTorch has none of these, so they are recorded only where they change something.
_ONLY_WHEN_SET = {"maximize", "differentiable", "decoupled_weight_decay"}
_INTEGERS = {"max_iter", "max_eval", "history_size"}


class Known:
    """An optimizer that a session has seen. It is not kept alive."""

    def __init__(self, optimizer: Optimizer, index: int) -> None:
        self.get = weakref.ref(optimizer)
        self.index = index
        self.updates = 0
        self.count: int | None = None  # its own, after the last update that we saw; None once a state is loaded
        self.last_step = 0
        self.in_initial_state = False
        self.starts_lazily = False  # step 0 has no values for some of its parameters
        self.parameter_ids: set[int] = set()
        self.schedulers: list[weakref.ref[Any]] = []


class Optimizers:
    def __init__(self) -> None:
        self._known: dict[int, Known] = {}
        self._indices = itertools.count()
        self.any = False

    def add(self, optimizer: Optimizer) -> Known:
        known = self._known.get(id(optimizer))
        if known is None or known.get() is not optimizer:
            self._known = {key: old for key, old in self._known.items() if old.get() is not None}
            known = self._known[id(optimizer)] = Known(optimizer, next(self._indices))
        self.any = True
        return known

    def living(self) -> list[tuple[Known, Optimizer]]:
        return [(known, optimizer) for known in self._known.values() if (optimizer := known.get()) is not None]


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return list({id(tensor): tensor for group in optimizer.param_groups for tensor in group["params"]}.values())


def _states(optimizer: Optimizer) -> Iterator[tuple[torch.Tensor, dict[str, Any]]]:
    for parameter in parameters_of(optimizer):
        # Indexing would insert an entry.
        if state := optimizer.state.get(parameter):
            yield parameter, state


def _as_count(value: object) -> int | None:
    if isinstance(value, torch.Tensor) and value.dim() == 0 and not value.is_meta:
        value = value.tolist()  # unlike item(), no operator
    return int(value) if isinstance(value, int | float) and float(value).is_integer() else None


def count_of(optimizer: Optimizer, known: Known) -> int:
    """The optimizer's own count of updates; where it keeps none, ours."""
    counts = []
    for state in optimizer.state.values():
        value = state.get("step") if isinstance(state, dict) else None
        # Reading a fused optimizer's counts would wait for the GPU, so it is done once.
        if known.count is not None and isinstance(value, torch.Tensor) and not value.is_cpu:
            return known.count
        if (count := _as_count(value)) is not None:
            # No count rises faster than the updates, so the others need not be read.
            if count == known.count:
                return count
            counts.append(count)
    return max(counts, default=known.updates)


def record_hyperparameters(step: Step, optimizer: Optimizer) -> None:
    name = type(optimizer).__name__
    step.text(Channel.setting, "optimizer", name.encode())
    for index, group in enumerate(optimizer.param_groups):
        prefix = f"group{index}." if index else ""
        for key, value in group.items():
            if key in _NOT_SETTINGS or value is None:
                continue
            if key in _ONLY_WHEN_SET and (not value or (key, name) == ("decoupled_weight_decay", "AdamW")):
                continue
            for leaf_name, leaf in _values.leaves(f"{prefix}{key}", value):
                # A weight decay of 0 is one of 0.0.
                number = float(leaf) if type(leaf) is int and key not in _INTEGERS else leaf
                _values.record_seen(step, Channel.setting, leaf_name, number)


def implementation(optimizer: Optimizer) -> str:
    chosen = {f"{key}={group[key]}" for group in optimizer.param_groups for key in _IMPLEMENTATION if group.get(key)}
    return ", ".join(sorted(chosen)) or "default"


def record_schedulers(step: Step, known: Known) -> None:
    """Their public numbers and words. Private ones differ harmlessly where a scheduler is rebuilt, and not loaded."""
    living = [scheduler for reference in known.schedulers if (scheduler := reference()) is not None]
    for index, scheduler in enumerate(living):
        prefix = f"scheduler{index or ''}"
        step.text(Channel.setting, prefix, type(scheduler).__name__.encode())
        for key, value in vars(scheduler).items():
            if key[0] == "_" or key == "verbose" or not is_a(value, (int, float, str, list, tuple)):
                continue
            for name, leaf in _values.leaves(f"{prefix}.{key}", value):
                if is_a(leaf, (int, float, str)):
                    _values.record_seen(step, Channel.setting, name, leaf)


def record_state(step: Step, optimizer: Optimizer, models: Models, done: set[int] | None = None) -> None:
    """Parameters whose ids are in `done` are passed over, and the others added to it."""
    for parameter, state in _states(optimizer):
        owner = models.name(parameter)
        if owner is None or (done is not None and id(parameter) in done):
            continue
        if done is not None:
            done.add(id(parameter))
        for key, value in state.items():
            if is_a(value, torch.Tensor):
                record_tensor(
                    step, Channel.optimizer, f"{owner}.{key}", value, Role.count if key == "step" else Role.compared
                )
            # LBFGS's `al` is scratch space.
            elif value is not None and key != "al":
                count = _as_count(value) if key == "step" else None
                for name, leaf in _values.leaves(f"{owner}.{key}", value if count is None else count):
                    _values.record_leaf(step, Channel.optimizer, name, leaf)
