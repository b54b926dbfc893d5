"""Recording from inside a program, for notebooks and for loops that `repro record` cannot see."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any

from repro_audit import _generators, _native, _options, _process, _values
from repro_audit._native import Channel
from repro_audit._session import Session


class Recorder:
    """Records the training that happens until it is closed. An ordinary loop needs no other change:

        with repro_audit.Recorder("run.h5", model, optimizer):
            for x, y in loader:
                ...

    Each of `watched` is given to `watch`. Raises `Error` where the log exists and `force` is not set, or cannot be
    made; any later failure warns once, and training goes on. Under `repro record`, the log goes to that command's
    output instead. The other options are those of `repro record`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *watched: object,
        force: bool = False,
        full_detail: bool = False,
        stream: str = "",
        every: int = 1,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
    ) -> None:
        if every < 1:
            raise ValueError(f"every must be 1 or more, not {every}")
        for thing in watched:
            _check_watchable(thing)
        _process.follow_process()
        if "torch" in sys.modules:
            from repro_audit import _torch_hooks

            _torch_hooks.install()

        claimed = _process.claimed()
        # Inside a trial, the trial's stream is the one to add to.
        self._owns_session = claimed is None or not _native.under_wrapper()
        if claimed is not None and not self._owns_session:
            self._session = claimed
        else:
            options = force, full_detail, every, _options.texts(include), _options.texts(exclude)
            self._session = Session(_native.Stream(stream, "recorder", path, *options), os.path.realpath(path))
            self._open(force)
        self._generators = 0
        for thing in watched:
            self.watch(thing)

    def _open(self, force: bool) -> None:
        if "torch" in sys.modules:
            from repro_audit._runtime import rank_and_world

            if place := rank_and_world():
                self._session.stream.suggest_role(f"rank{place[0]}")
        # In a notebook, the last Recorder may never have been closed. Nothing shows that its run was whole.
        unclosed = _process.claimed()
        if unclosed is not None and force and unclosed.path == self._session.path:
            _process.finish(unclosed, ok=False)
        if _native.under_wrapper():
            self._session.stream.open_or_stop()
        else:
            self._session.stream.open()
        _process.finish(_process.claimed(), ok=False)
        _process.claim(self._session)

    def watch(self, thing: object, name: str | None = None) -> None:
        """Adds a module, a tensor, an optimizer, a scheduler, or a generator of torch, NumPy or Python.

        Models that are optimized or run with gradients on are found without this. A model's names get the prefix
        "NAME/".
        """
        _check_watchable(thing)
        if reader := _generators.reader_for(thing):
            self._session.generators[name or f"generator{self._generators}"] = reader
            self._generators += name is None
        else:
            _process.attempt(lambda session: _watch_torch(session, thing, name), self._session)

    @contextlib.contextmanager
    def step(self, *batch: object, **named: object) -> Iterator[None]:
        """Names the batch of the pass inside. Where no optimizer is in use, the pass is also one step."""
        _process.attempt(lambda session: _enter_pass(session, batch, named), self._session)
        completed = False
        try:
            yield
            completed = True
        finally:
            _process.attempt(lambda session: _leave_pass(session, completed), self._session)

    def record(self, name: str, value: object) -> None:
        """Records a number, text, tensor, array or bytes, or lists and dicts of them. Repeats are numbered."""
        self._add(Channel.metric, name, value)

    def config(self, name: str, value: object) -> None:
        """Like `record`, for a choice that the run was started with."""
        self._add(Channel.config, name, value)

    def output(self, name: str, value: object) -> None:
        """Like `record`, for the result of an evaluation or a rollout."""
        self._add(Channel.output, name, value)

    def _add(self, channel: Channel, name: str, value: object) -> None:
        _process.attempt(
            lambda session: _values.record_value(session.stream.current(), channel, name, value), self._session
        )

    def close(self, succeeded: bool = True) -> None:
        """Records the final state, and ends the log. Later calls record nothing."""
        if self._owns_session:
            _process.finish(self._session, ok=succeeded)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close(error is None or (isinstance(error, SystemExit) and error.code in (None, 0)))


def _check_watchable(thing: object) -> None:
    if torch := sys.modules.get("torch"):
        kinds = torch.nn.Module, torch.Tensor, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler
        if isinstance(thing, kinds):
            return
    if _generators.reader_for(thing) is None:
        raise TypeError(
            f"cannot watch a {type(thing).__name__}: give a module, tensor, optimizer, scheduler or generator"
        )


def _watch_torch(session: Session, thing: Any, name: str | None) -> None:
    import torch

    from repro_audit._torch_hooks import add_scheduler

    if isinstance(thing, torch.optim.Optimizer):
        session.training.add_optimizer(thing)
    elif isinstance(thing, torch.optim.lr_scheduler.LRScheduler):
        add_scheduler(session.training, thing)
    else:
        session.training.watch(thing, name)


def _enter_pass(session: Session, batch: tuple[object, ...], named: dict[str, object]) -> None:
    if "torch" in sys.modules:
        session.training.enter_pass()
        session.training.record_batch(_values.batch_leaves(batch, named), len(batch))
        session.training.explicit_batch = True
    else:
        session.stream.begin()
        for name, value in _values.batch_leaves(batch, named):
            _values.record_seen(session.stream.current(), Channel.batch, name, value)


def _leave_pass(session: Session, completed: bool) -> None:
    if "torch" not in sys.modules:
        if completed:
            session.report(Channel.metric, {})
        return
    session.training.explicit_batch = False
    if completed and not session.has_optimizer:
        session.training.update_by_hand()
