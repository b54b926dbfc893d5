"""Notes when a worker takes something from a queue. A new model that it then trains begins a new stream."""

import functools
import multiprocessing
import queue
import sys
import threading
from concurrent.futures import thread
from multiprocessing import connection, queues
from types import FrameType
from typing import Any

from repro_audit._core import process
from repro_audit._core.frames import in_between


def _note(frame: FrameType | None) -> None:
    caller = frame.f_globals.get("__name__") if frame else None
    is_worker = (
        multiprocessing.parent_process() is not None or threading.current_thread() is not threading.main_thread()
    )
    # A loader gets its batches in these ways.
    is_own = type(caller) is str and caller.startswith(("torch.", "multiprocessing.queues"))
    if is_worker and not is_own:
        process.note_job()


def _follow(owner: type, method: str) -> None:
    original = getattr(owner, method)

    @in_between
    @functools.wraps(original)
    def take(*args: Any, **kwargs: Any) -> Any:
        if not process.is_traced():
            process.unseen(_note, sys._getframe().f_back)
        return original(*args, **kwargs)

    process.stand_in(owner, method, take)


def install() -> None:
    for owner in (queue.Queue, queues.Queue, queues.SimpleQueue):
        _follow(owner, "get")
    _follow(connection._ConnectionBase, "recv")
    _follow(thread._WorkItem, "run")
