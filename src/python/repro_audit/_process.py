"""Which session this process records into, and the guard around all that touches it."""

import atexit
import contextlib
import functools
import os
import signal
import threading
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from repro_audit import _native
from repro_audit._session import Session

Result = TypeVar("Result")


class _Thread(threading.local):
    busy = False  # our own calls into torch come back to the hooks
    trains = False


class _Process:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.session: Session | None = None
        # A Recorder, a trial or a task has set the session, and will end it.
        self.claimed = False
        self.exiting = False
        self.has_ended_one = False
        self.forked_from: Session | None = None


_thread = _Thread()
_process = _Process()
_UNDER_WRAPPER = _native.under_wrapper()

# Set once torch is imported, to keep its compiler and its tensor overrides out of our code.
shield: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext


def is_active() -> bool:
    return not _thread.busy and not _process.exiting and (_UNDER_WRAPPER or _process.session is not None)


def has_steps() -> bool:
    return _process.session is not None and _process.session.stream.steps > 0


def current() -> Session | None:
    """Under `repro record`, a process that nothing has claimed gets a session when it first needs one."""
    if _process.session is None and _UNDER_WRAPPER:
        _process.session = Session.attached()
        if _process.forked_from is not None:
            _process.session.inherit(_process.forked_from)
            _process.forked_from = None
    return _process.session


def is_interruption(error: BaseException) -> bool:
    """Whether it is the program's own: Ctrl-C, or what one of its signal handlers has raised within our code."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return not isinstance(error, Exception) or any(frame.f_code in codes for frame in frames)


def _stop(session: Session | None, error: BaseException) -> None:
    """A step has been cut in two. If the program carries on, this log must not pass for a whole one."""
    interrupts = is_interruption(error)
    if session is not None:
        cause = _native.without_secrets(repr(error).encode(errors="backslashreplace").decode())
        session.stream.stop("it was interrupted" if interrupts else f"an error in the recorder ({cause})")
    if interrupts:
        raise error


def guarded(function: Callable[..., Result], *arguments: object) -> Result | None:
    """For all of ours that the program calls. An exception stops the recording, and does not reach the program."""
    try:
        return function(*arguments)
    except Exception as error:
        if is_interruption(error):
            raise
        _stop(current(), error)
        return None


def try_to_enter() -> bool:
    """For the collector's callbacks, which come at any time. Where it succeeds, `leave` must follow."""
    if _thread.busy or not _process.lock.acquire(blocking=False):
        return False
    _thread.busy = True
    _native.pause_trace()
    return True


def leave() -> None:
    _native.resume_trace()
    _thread.busy = False
    _process.lock.release()


def stand_in(owner: Any, name: str, wrapper: Any) -> None:
    """Puts a function in the place of another, under a name by which any process can unpickle it."""
    if isinstance(owner, type):
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapper)


def attempt(action: Callable[[Session], Result], session: Session | None = None) -> Result | None:
    """Runs `action` on this session, or else the current one. No exception of ours reaches the program."""
    if _thread.busy:
        return None
    _thread.busy = True
    _native.pause_trace()
    try:
        with _process.lock, shield():
            session = session or current()
            if session is None or not session.stream.recording:
                return None
            result = action(session)
            session.stream.launch()
    except BaseException as error:
        _stop(session, error)
        return None
    finally:
        _native.resume_trace()
        _thread.busy = False
    if session.stream.is_at_limit and not session.gathered:
        finish(session, ok=True)
        # A search goes on with the trials that it has drawn.
        if not session.is_search:
            _process.exiting = True
            raise SystemExit(0)
    return result


def _note_untrained(session: Session) -> None:
    if session.stream.recording and session.ran_models:
        _native.leave_aside("a process or task that ran a model and computed no gradient")


def _last_session() -> Session | None:
    """A program with no optimizer has a stream for its operators alone."""
    if not _process.has_ended_one and _native.has_operators() and (session := current()):
        session.stream.open_or_stop()
    return _process.session


def finish(session: Session | None, ok: bool) -> None:
    """Ends a session, if it has a log. One that has seen no backward pass and no step has none."""
    if session is None:
        return
    if session.stream.is_open:
        attempt(Session.gather_end, session)
        session.stream.end(ok)
        _process.has_ended_one = _process.has_ended_one or not session.is_search
    else:
        _note_untrained(session)
    with _process.lock:
        if _process.session is session:
            _process.session, _process.claimed = None, False


def note_training_thread() -> None:
    _thread.trains = True


def claimed() -> Session | None:
    return _process.session if _process.claimed else None


def claim(session: Session) -> None:
    """Makes `session` the one that this process records into, until it is finished."""
    previous = _process.session
    if previous is not None and previous is not session:
        # A trial pass before a Recorder is made is no training.
        if previous.stream.steps == 0 and not _process.claimed:
            previous.stream.discard()
        finish(previous, ok=True)
    _process.session, _process.claimed = session, True


def _at_exit() -> None:
    _process.exiting = True
    session = _last_session()
    if session is not None and session.stream.is_open:
        attempt(Session.gather_end, session)
        session.stream.end_at_exit()
    elif session is not None:
        _note_untrained(session)


def _in_forked_child() -> None:
    _process.lock = threading.RLock()
    _process.has_ended_one = False
    _process.forked_from = _process.session or _process.forked_from
    _process.session, _process.claimed = None, False


@functools.cache
def follow_process() -> None:
    """Ends the stream however the process leaves, and keeps a forked child away from its parent's."""
    original_exit = os._exit

    # How multiprocessing's forked children leave, with no exit handlers.
    @functools.wraps(original_exit)
    def exit_now(status: int) -> NoReturn:
        try:
            if not _thread.busy:
                finish(_last_session(), ok=status == 0)
        finally:
            original_exit(status)

    original_hook = threading.excepthook

    # The process may well exit with 0 after its training thread has died.
    def on_thread_failure(failure: threading.ExceptHookArgs) -> object:
        if _thread.trains and failure.exc_type is not SystemExit:
            finish(_process.session, ok=False)
        return original_hook(failure)

    stand_in(threading, "excepthook", on_thread_failure)
    stand_in(os, "_exit", exit_now)
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_in_forked_child)
