"""Keeps a wrapper's frame from showing: to `warnings`, and once torch is imported, to its compiler."""

import linecache
import os
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_wrappers: list[Callable[..., Any]] = []
_hide: Callable[[Any], object] = _wrappers.append


def in_between(wrapper: Function) -> Function:
    """For a wrapper that stays on the stack. A warning's place, and so its filter, is found by counting frames."""
    path = wrapper.__code__.co_filename
    # The only frames that `warnings` does not count have "importlib" and "_bootstrap" in their file's name.
    name = f"<frozen repro_audit {os.path.basename(path)}, skipped like importlib._bootstrap>"
    linecache.cache[name] = 0, None, linecache.getlines(path), name
    wrapper.__code__ = wrapper.__code__.replace(co_filename=name)
    _hide(wrapper)
    return wrapper


def hide_with(not_compiled: Callable[[Any], object]) -> None:
    global _hide
    _hide = not_compiled
    while _wrappers:
        not_compiled(_wrappers.pop())
