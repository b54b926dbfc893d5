"""Makes each task of a process pool a stream: which worker gets a task is chance, and workers are killed at the end."""

import functools
import sys
from types import FrameType
from typing import Any

from repro_audit._core import process
from repro_audit._core.recording import Recording


def _worker_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place in (("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_process_worker")):
            return frame
        # A process that a task has forked has the worker's frames too.
        if place == ("multiprocessing.process", "_bootstrap"):
            return None
        frame = frame.f_back
    return None


def _task(frame: FrameType) -> tuple[str, Any] | None:
    """The task's name, and the queue for its result; None in a worker's initializer."""
    names = frame.f_locals
    if "job" in names:
        return f"task{names['job']}.{names['i']}", names["outqueue"]
    if "call_item" in names:
        return f"task{names['call_item'].work_id}", names["result_queue"]
    return None


def _follow_task(recording: Recording) -> None:
    """Where this runs in a pool's task, names the stream after the task, and ends it when the result is sent."""
    frame = None if recording.follows_task else _worker_frame()
    task = _task(frame) if frame is not None else None
    # A thread pool's queue has no pipe.
    pipe = getattr(task[1], "_writer", None) if task is not None else None
    if frame is None or task is None or pipe is None:
        return
    send = vars(pipe).get("send_bytes")
    recording.follows_task = True
    recording.writer.suggest_role(task[0])

    def send_bytes(*arguments: Any) -> Any:
        # An earlier recording of this task may be waiting here too.
        if send is None:
            del pipe.send_bytes
        else:
            pipe.send_bytes = send
        # An executor sends a failure from its `except` block, and a pool keeps a flag with the result.
        succeeded = sys.exc_info()[0] is None and frame.f_locals.get("result", (True,))[0]
        process.finish(recording, ok=succeeded)
        return pipe.send_bytes(*arguments)

    pipe.send_bytes = send_bytes


@functools.cache
def install() -> None:
    Recording.before_opening.append(_follow_task)
