"""How the hooks stand between a program and torch without either one noticing.

Torch's own ways to watch are not neutral: module hooks turn off fast paths and make torch.compile warn, and function
and dispatch modes change results. So a few functions are wrapped, and each wrapper only looks before and after.
"""

import functools
import linecache
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data

from repro_audit._core import process
from repro_audit._torch.adapter import Adapter, adapter_of
from repro_audit._torch.dynamo import Function, is_pretending, is_traced, not_compiled, unseen


def _tell_adapter(method: Callable[..., object], *arguments: object) -> None:
    # A backward pass that runs modules is recomputing them.
    if not process.is_active() or torch._C._current_graph_task_id() != -1 or is_pretending():
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        # Reading a tensor now would break the capture, and the replays will call no hook.
        process.attempt(lambda recording: recording.writer.stop("training in a CUDA graph cannot be recorded"))
    elif data.get_worker_info() is None:
        process.attempt(lambda recording: method(adapter_of(recording), *arguments))


@not_compiled
def safely(function: Callable[..., Any], *arguments: object) -> Any:
    """Every hook goes through here, so that neither the compiler nor the program sees what it does."""
    return unseen(process.guarded, function, *arguments)


@not_compiled
def tell(method: Callable[..., object], *arguments: object) -> None:
    """Calls a method of the current recording's Adapter."""
    unseen(process.guarded, _tell_adapter, method, *arguments)


def in_between(wrapper: Function) -> Function:
    """For a wrapper that stays on the stack. A warning's place, and so its filter, is found by counting frames."""
    path = wrapper.__code__.co_filename
    # The only frames that `warnings` does not count have "importlib" and "_bootstrap" in their file's name.
    name = f"<frozen repro_audit {os.path.basename(path)}, skipped like importlib._bootstrap>"
    linecache.cache[name] = 0, None, linecache.getlines(path), name
    wrapper.__code__ = wrapper.__code__.replace(co_filename=name)
    return not_compiled(wrapper)


def follow(owner: type, method: str, afterwards: Callable[[Adapter, Any], object]) -> None:
    """Tells `afterwards` of each object on which the method has returned."""
    original = getattr(owner, method)

    @in_between
    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if not is_traced():
            tell(afterwards, self)
        return result

    process.stand_in(owner, method, wrapper)
