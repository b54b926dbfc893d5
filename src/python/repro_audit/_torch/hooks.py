"""Finds forwards, losses and backward passes in a program that knows nothing of us."""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils import data

from repro_audit import _native
from repro_audit._core import process
from repro_audit._core.looking import is_tensor
from repro_audit._core.overrides import SETTINGS
from repro_audit._core.recording import Recording
from repro_audit._torch import optimizer_hooks, overrides
from repro_audit._torch.adapter import Adapter
from repro_audit._torch.dynamo import is_traced, not_compiled
from repro_audit._torch.modules import census
from repro_audit._torch.tensors import PLAIN_TYPES, for_the_core
from repro_audit._torch.wrapping import follow, in_between, safely, tell


class _Thread(threading.local):
    in_module = False
    in_backward = False


_thread = _Thread()


def _wrap_module_call() -> None:
    original = nn.Module.__call__

    # Not functools.wraps: the compiler would take this for the original, whose source it reads.
    @in_between
    def _wrapped_call_impl(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # DataParallel runs its replicas in threads of its own.
        if is_traced() or _thread.in_module or "_is_replica" in self.__dict__:
            return original(self, *args, **kwargs)
        if SETTINGS:
            safely(overrides.set_flags)
        training = torch.is_grad_enabled()
        if training:
            tell(Adapter.on_call, self, args, kwargs)
        _thread.in_module = True
        try:
            output = original(self, *args, **kwargs)
        finally:
            _thread.in_module = False
        if not training:
            tell(Adapter.on_output, self, output)
        return output

    process.stand_in(nn.Module, "__call__", _wrapped_call_impl)


def _replace_in_autograd(wrapper: Callable[..., object]) -> None:
    process.stand_in(torch.autograd, wrapper.__name__, wrapper)
    # TorchScript knows these functions by their identity, and would try to compile the wrapper.
    torch.jit._builtins._register_builtin(wrapper, f"aten::{wrapper.__name__}")


def _wrap_backward() -> None:
    original = torch.autograd.backward

    @in_between
    @functools.wraps(original)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or _thread.in_backward:
            return original(tensors, *args, **kwargs)
        tell(Adapter.on_backward, tensors if isinstance(tensors, list | tuple) else [tensors])
        _thread.in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            _thread.in_backward = False
        if process.claimed() is not None:
            tell(Adapter.after_backward)
        return result

    _replace_in_autograd(backward)


def _wrap_grad() -> None:
    """A process that computes gradients this way and updates by hand has no steps, but its final state counts."""
    original = torch.autograd.grad

    @in_between
    @functools.wraps(original)
    def grad(*args: Any, **kwargs: Any) -> Any:
        if not is_traced() and not _thread.in_module:
            tell(Adapter.on_backward)
        return original(*args, **kwargs)

    _replace_in_autograd(grad)


def _count_in(method: str) -> None:
    """Notes each module that this method makes, also while nothing is being recorded."""
    original = getattr(nn.Module, method)

    @in_between
    @functools.wraps(original)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not is_traced():
            safely(census.note, self)
        return original(self, *args, **kwargs)

    process.stand_in(nn.Module, method, wrapper)


@not_compiled
def _before_graft(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if not is_traced() and process.has_steps():
        tell(_note_graft, parent)


def _note_graft(adapter: Adapter, parent: nn.Module) -> None:
    adapter.models.note_graft(parent)


@not_compiled
def _on_loss_function(code: Any, offset: int) -> None:
    if not _thread.in_module and torch.is_grad_enabled():
        safely(_take_target, sys._getframe(1))


def _take_target(frame: FrameType) -> None:
    arguments = frame.f_locals
    tell(_note_target, arguments.get(frame.f_code.co_varnames[0]), arguments.get("target", arguments.get("targets")))


def _note_target(adapter: Adapter, prediction: Any, target: object) -> None:
    if is_tensor(prediction) and prediction.requires_grad:
        adapter.on_targets([target])


def _watch_loss_functions() -> None:
    """Through the interpreter and not by wrapping, since TorchScript and the compiler know these by identity."""
    monitoring = getattr(sys, "monitoring", None)
    tool = next((number for number in (4, 3) if monitoring and monitoring.get_tool(number) is None), None)
    if monitoring is None or tool is None:
        return
    monitoring.use_tool_id(tool, "repro-audit")
    monitoring.register_callback(tool, monitoring.events.PY_START, _on_loss_function)
    for function in vars(nn.functional).values():
        code = getattr(function, "__code__", None)
        if code is not None and {"target", "targets"} & set(code.co_varnames[: code.co_argcount]):
            monitoring.set_local_events(tool, code, monitoring.events.PY_START)


@functools.cache
def install() -> None:
    _native.use_torch(PLAIN_TYPES, for_the_core)
    Recording.new_adapter = Adapter
    process.follow_process()
    process.shield = torch._C.DisableTorchFunction
    _wrap_module_call()
    _wrap_backward()
    _wrap_grad()
    _watch_loss_functions()
    _count_in("__init__")
    _count_in("__setstate__")
    nn.modules.module.register_module_module_registration_hook(_before_graft)
    follow(nn.Module, "load_state_dict", Adapter.on_set_up)
    follow(data.DataLoader, "__iter__", lambda adapter, loader: adapter.runtime.note_loader(loader))
    optimizer_hooks.install()
