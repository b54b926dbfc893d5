"""Tells this run's part of the moments that it waits for. These wrappers go around the recorder's own."""

import atexit
import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.utils import data
from torch.utils.data import dataloader

from repro_audit._core import process
from repro_audit._core.frames import in_between
from repro_audit._core.recording import Recording
from repro_audit._native import CallKind
from repro_audit._resume import parts, plan
from repro_audit._resume.batches import END
from repro_audit._torch.adapter import Adapter
from repro_audit._torch.dynamo import is_traced, not_compiled, unseen

_PARTS = {"show": parts.Showing, "give": parts.Giving, "take": parts.Taking}


def _guard(action: Callable[..., Any], *arguments: object) -> Any:
    """An error here costs the proof, and not the run."""
    try:
        with process.ourselves():
            return action(*arguments) if data.get_worker_info() is None else None
    except Exception as error:
        plan.report_problem(error)
        return None


def _before(owner: type, method: str, action: Callable[..., object]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(*arguments: Any) -> Any:
        _guard(action, *arguments)
        return original(*arguments)

    setattr(owner, method, wrapper)


def _wrap_batches(part: parts.Part, kind: Any) -> None:
    original = kind._next_data

    @not_compiled
    def exchange(iterator: object, batch: object) -> object:
        found = unseen(_guard, lambda: [part.on_batch(iterator, batch)]) if part.batches.is_on else None
        return found[0] if found else batch

    @not_compiled
    def has_ended(iterator: object) -> bool:
        return part.batches.is_on and bool(unseen(_guard, part.ends_iterator, iterator))

    @in_between
    def _next_data(self: object) -> object:
        if not is_traced() and has_ended(self):
            raise StopIteration
        try:
            batch = original(self)
        except StopIteration:
            batch = END
        if (batch := batch if is_traced() else exchange(self, batch)) is END:
            raise StopIteration
        return batch

    kind._next_data = _next_data


def install() -> None:
    part = _PARTS[plan.PART]()
    part.guard = _guard

    def steps(adapter: Any) -> int:
        if adapter is not None:
            adapter.notice_update()
        return int(adapter.writer.steps) if adapter is not None else 0

    def on_call(adapter: Adapter, _: nn.Module, arguments: tuple[object, ...], keywords: dict[str, object]) -> None:
        part.on_forward(steps(adapter), (*arguments, *keywords.values()))

    def on_open_call(recording: Recording, kind: CallKind, _: str) -> None:
        if kind is CallKind.save:
            part.on_save(steps(recording.adapter))

    _before(Adapter, "on_call", on_call)
    _before(Adapter, "on_compiled_forward", lambda adapter, *_: part.on_forward(steps(adapter), ()))
    _before(Adapter, "on_backward", lambda adapter, *_: part.on_backward(steps(adapter)))
    _before(Adapter, "on_set_up", lambda adapter, *_: part.on_set_up(steps(adapter)))
    _before(Recording, "open_call", on_open_call)
    _wrap_batches(part, dataloader._SingleProcessDataLoaderIter)
    _wrap_batches(part, dataloader._MultiProcessingDataLoaderIter)
    atexit.register(_guard, part.on_exit)
