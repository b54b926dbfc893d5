"""Lets Python's collector free a model whose tensors we hold.

We hold them so as to hash their final state. But a tensor's hook, or a part's reference to its parent, leads from there
back to the model, which then never dies. So for the length of each full collection, only garbage holds them: the
collector finds out what the program has dropped, and that garbage's finalizer hands everything back.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Protocol

from repro_audit import _native
from repro_audit._core import process
from repro_audit._torch.dynamo import unseen


class Lender(Protocol):
    def lend(self) -> Callable[[], None]:
        """Lets go of all tensors. Only the result holds them then, and calling it takes them back."""


class _Garbage:
    __slots__ = ("__del__",)

    def __init__(self, finalizer: Callable[[], None]) -> None:
        self.__del__ = functools.partial(_native.call_undisturbed, unseen, finalizer)


_lenders: "weakref.WeakSet[Lender]" = weakref.WeakSet()


def _take_back(loans: dict[Lender, Callable[[], None]], cycle: list[_Garbage]) -> None:
    # Otherwise gc.collect() would count our garbage, and a loop that waits for it to find none would never end.
    cycle.clear()
    try:
        while loans:
            lender, take_back = loans.popitem()
            # Otherwise it was garbage too, as a stopped recording may be, and its weak references are cleared.
            if lender in _lenders:
                process.guarded(take_back)
    finally:
        process.leave()


def _lend() -> None:
    if not _lenders or not process.try_to_enter():
        return
    loans: dict[Lender, Callable[[], None]] = {}
    try:
        for lender in list(_lenders):
            if loan := process.guarded(lender.lend):
                loans[lender] = loan
    finally:
        cycle: list[_Garbage] = []
        cycle.append(_Garbage(functools.partial(_take_back, loans, cycle)))


@functools.cache
def _install() -> None:
    gc.callbacks.append(functools.partial(_native.on_collection, functools.partial(unseen, _lend)))


def register(lender: Lender) -> None:
    _install()
    _lenders.add(lender)
