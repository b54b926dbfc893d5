"""Finds the moments of training in a program that knows nothing of us.

Torch's own ways to watch are not neutral: module hooks turn off fast paths and make torch.compile warn, and function
and dispatch modes change results. So a few functions are wrapped, and each wrapper only looks before and after.
"""

import dataclasses
import functools
import linecache
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils import data

from repro_audit import _imposed, _native, _operators, _process
from repro_audit._dynamo import Function, is_pretending, is_traced, not_compiled, unseen
from repro_audit._looking import attribute, is_a, is_tensor, own_attributes
from repro_audit._modules import census
from repro_audit._training import Training


@dataclasses.dataclass
class _Step:
    """A call of an optimizer's `step` that is under way. One that raises is left behind, so it holds nothing."""

    optimizer: weakref.ref[Optimizer]
    frame: tuple[int, CodeType]  # its id and code
    inner: list[weakref.ref[Optimizer]] = dataclasses.field(default_factory=list)
    gradients_taken: bool = False


class _Thread(threading.local):
    in_module = False
    in_backward = False
    step: _Step | None = None
    scaler: dict[str, Any] | None = None  # its state, from when it is asked to step until the optimizer does


_thread = _Thread()
# The only frames that `warnings` does not count have "importlib" and "_bootstrap" in their file's name.
_UNCOUNTED = "<frozen repro_audit, skipped like importlib._bootstrap>"


def _tell_training(method: Callable[..., object], *arguments: object) -> None:
    # A backward pass that runs modules is recomputing them.
    if not _process.is_active() or torch._C._current_graph_task_id() != -1 or is_pretending():
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        # Reading a tensor now would break the capture, and the replays will call no hook.
        _process.attempt(lambda session: session.stream.stop("training in a CUDA graph cannot be recorded"))
    elif data.get_worker_info() is None:
        _process.attempt(lambda session: method(session.training, *arguments))


@not_compiled
def _safely(function: Callable[..., Any], *arguments: object) -> Any:
    """Every hook goes through here, so that neither the compiler nor the program sees what it does."""
    return unseen(_process.guarded, function, *arguments)


@not_compiled
def tell(method: Callable[..., object], *arguments: object) -> None:
    """Calls a method of the current session's Training."""
    unseen(_process.guarded, _tell_training, method, *arguments)


def _in_between(wrapper: Function) -> Function:
    """For a wrapper that stays on the stack. A warning's place, and so its filter, is found by counting frames."""
    wrapper.__code__ = wrapper.__code__.replace(co_filename=_UNCOUNTED)
    return not_compiled(wrapper)


def _wrap_module_call() -> None:
    original = nn.Module.__call__

    # Not functools.wraps: the compiler would take this for the original, whose source it reads.
    @_in_between
    def _wrapped_call_impl(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # DataParallel runs its replicas in threads of its own.
        if is_traced() or _thread.in_module or "_is_replica" in self.__dict__:
            return original(self, *args, **kwargs)
        if _imposed.SETTINGS:
            _safely(_imposed.on_flags)
        training = torch.is_grad_enabled()
        if training:
            tell(Training.on_call, self, args, kwargs)
        _thread.in_module = True
        try:
            output = original(self, *args, **kwargs)
        finally:
            _thread.in_module = False
        if not training:
            tell(Training.on_output, self, output)
        return output

    _process.stand_in(nn.Module, "__call__", _wrapped_call_impl)


def _replace_in_autograd(wrapper: Callable[..., object]) -> None:
    _process.stand_in(torch.autograd, wrapper.__name__, wrapper)
    # TorchScript knows these functions by their identity, and would try to compile the wrapper.
    torch.jit._builtins._register_builtin(wrapper, f"aten::{wrapper.__name__}")


def _wrap_backward() -> None:
    original = torch.autograd.backward

    @_in_between
    @functools.wraps(original)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or _thread.in_backward:
            return original(tensors, *args, **kwargs)
        tell(Training.on_backward, tensors if isinstance(tensors, list | tuple) else [tensors])
        _thread.in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            _thread.in_backward = False
        if _process.claimed() is not None:
            tell(_after_backward)
        return result

    _replace_in_autograd(backward)


def _wrap_grad() -> None:
    """A process that computes gradients this way and updates by hand has no steps, but its final state counts."""
    original = torch.autograd.grad

    @_in_between
    @functools.wraps(original)
    def grad(*args: Any, **kwargs: Any) -> Any:
        if not is_traced() and not _thread.in_module:
            tell(Training.ensure_forward)
        return original(*args, **kwargs)

    _replace_in_autograd(grad)


def _after_backward(training: Training) -> None:
    # With no optimizer to say when, the gradients of a hand-written update are taken here.
    if training.explicit_batch and not training.optimizers.any:
        training.record_hand_gradients()


def _take_gradients(training: Training, step: _Step) -> None:
    optimizer = step.optimizer()
    if step.gradients_taken or optimizer is None:
        return
    step.gradients_taken = True
    scaler, _thread.scaler = _thread.scaler or {}, None
    # A fused optimizer is called even for a step that the scaler skips.
    if scaler and vars(optimizer).get("found_inf"):
        scaler["skipped"] = True
    training.before_update(optimizer, scaler)


def _is_within(frame: FrameType | None, step: _Step) -> bool:
    while frame is not None and (id(frame), frame.f_code) != step.frame:
        frame = frame.f_back
    return frame is not None


def _enter_step(optimizer: Optimizer, args: Any, kwargs: Any, frame: FrameType) -> tuple[Any, Any] | None:
    # A step that raises never reaches the second hook, so the stack says whether one is still under way.
    if _thread.step is not None and _is_within(frame.f_back, _thread.step):
        _thread.step.inner.append(weakref.ref(optimizer))
        return None
    _thread.step = None
    if not _process.is_active():
        return None
    step = _thread.step = _Step(weakref.ref(optimizer), (id(frame), frame.f_code))
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    if not callable(closure):
        tell(_take_gradients, step)
        return None

    @_in_between
    def watched_closure(*inner_args: Any, **inner_kwargs: Any) -> Any:
        loss = closure(*inner_args, **inner_kwargs)
        if not is_traced():
            tell(_take_gradients, step)
        return loss

    tell(Training.add_optimizer, optimizer)
    watched_closure.__dict__.update(own_attributes(closure))
    if "closure" in kwargs:
        return args, kwargs | {"closure": watched_closure}
    return (args[0], watched_closure, *args[2:]), kwargs


def _leave_step(optimizer: Optimizer, frame: FrameType) -> None:
    step = _thread.step
    if step is not None and step.frame == (id(frame), frame.f_code):
        _thread.step = None
        tell(_take_gradients, step)
        tell(Training.after_update, optimizer, [found for inner in step.inner if (found := inner()) is not None])


@not_compiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    return None if is_traced() else _safely(_enter_step, optimizer, args, kwargs, sys._getframe(1))


@not_compiled
def _after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if not is_traced():
        _safely(_leave_step, optimizer, sys._getframe(1))


def _skipped_step(training: Training, optimizer: Optimizer, scaler: dict[str, Any]) -> None:
    training.before_update(optimizer, scaler | {"skipped": True})
    training.after_update(optimizer)


def _read_scaler(_: Training, scaler: torch.amp.GradScaler) -> None:
    _thread.scaler = scaler.state_dict() or None


def _wrap_scaler() -> None:
    original = torch.amp.GradScaler.step

    @_in_between
    @functools.wraps(original)
    def step(self: torch.amp.GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(self, optimizer, *args, **kwargs)
        tell(_read_scaler, self)
        try:
            result = original(self, optimizer, *args, **kwargs)
            if _thread.scaler is not None and is_a(optimizer, Optimizer):
                tell(_skipped_step, optimizer, _thread.scaler)
            return result
        finally:
            _thread.scaler = None

    _process.stand_in(torch.amp.GradScaler, "step", step)


def _follow(owner: type, method: str, afterwards: Callable[[Training, Any], object]) -> None:
    """Tells `afterwards` of each object on which the method has returned."""
    original = getattr(owner, method)

    @_in_between
    @functools.wraps(original)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if not is_traced():
            tell(afterwards, self)
        return result

    _process.stand_in(owner, method, wrapper)


def _count_in(method: str) -> None:
    """Notes each module that this method makes, also while nothing is being recorded."""
    original = getattr(nn.Module, method)

    @_in_between
    @functools.wraps(original)
    def wrapper(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not is_traced():
            _safely(census.note, self)
        return original(self, *args, **kwargs)

    _process.stand_in(nn.Module, method, wrapper)


def add_scheduler(training: Training, scheduler: Any) -> None:
    optimizer = attribute(scheduler, "optimizer")
    if optimizer is None:
        return
    # Lightning and Accelerate hand out wrappers, and step the optimizer inside.
    while is_a(inner := attribute(optimizer, "_optimizer", attribute(optimizer, "optimizer")), Optimizer):
        optimizer = inner
    if is_a(optimizer, Optimizer):
        schedulers = training.optimizers.add(optimizer).schedulers
        schedulers[:] = [known for known in schedulers if known() is not None and known() is not scheduler]
        schedulers.append(weakref.ref(scheduler))


def _set_state(scheduler: Any, state: dict[str, Any]) -> None:
    """What unpickling does where a class has no such method."""
    vars(scheduler).update(state)


def _note_optimizer(training: Training, optimizer: Optimizer) -> None:
    training.on_set_up()
    training.add_optimizer(optimizer).count = None


@not_compiled
def _before_graft(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if not is_traced() and _process.has_steps():
        tell(_note_graft, parent)


def _note_graft(training: Training, parent: nn.Module) -> None:
    training.models.note_graft(parent)


def _note_loader(training: Training, loader: "data.DataLoader[Any]") -> None:
    training.loader = {
        "loader.batch_size": str(loader.batch_size),
        "loader.workers": str(loader.num_workers),
        "loader.sampler": type(loader.sampler).__name__,
        "loader.drop_last": str(loader.drop_last).lower(),
    }
    known = {data.SequentialSampler: False, data.RandomSampler: True}
    shuffles = known.get(type(loader.sampler), attribute(loader.sampler, "shuffle"))
    if type(shuffles) is bool:
        training.loader["loader.shuffle"] = str(shuffles).lower()


@not_compiled
def _on_loss_function(code: Any, offset: int) -> None:
    if not _thread.in_module and torch.is_grad_enabled():
        _safely(_take_target, sys._getframe(1))


def _take_target(frame: FrameType) -> None:
    arguments = frame.f_locals
    tell(_note_target, arguments.get(frame.f_code.co_varnames[0]), arguments.get("target", arguments.get("targets")))


def _note_target(training: Training, prediction: Any, target: object) -> None:
    if is_tensor(prediction) and prediction.requires_grad:
        training.on_targets([target])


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
    linecache.cache[_UNCOUNTED] = 0, None, linecache.getlines(__file__), _UNCOUNTED
    _process.follow_process()
    _process.shield = torch._C.DisableTorchFunction
    _wrap_module_call()
    _wrap_backward()
    _wrap_grad()
    _wrap_scaler()
    _watch_loss_functions()
    _count_in("__init__")
    _count_in("__setstate__")
    nn.modules.module.register_module_module_registration_hook(_before_graft)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    _follow(Optimizer, "add_param_group", _note_optimizer)
    _follow(Optimizer, "__setstate__", _note_optimizer)
    _follow(nn.Module, "load_state_dict", lambda training, _: training.on_set_up())
    if not hasattr(lr_scheduler.LRScheduler, "__setstate__"):
        lr_scheduler.LRScheduler.__setstate__ = _set_state
    _follow(lr_scheduler.LRScheduler, "__setstate__", add_scheduler)
    _follow(data.DataLoader, "__iter__", _note_loader)
    # These three don't call their base's constructor.
    for name in ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler"):
        _follow(getattr(lr_scheduler, name), "__init__", add_scheduler)


def attach(_: ModuleType) -> None:
    """Called under `repro record`, once torch is imported."""
    install()
    census.knows_the_first = True
    if _imposed.SETTINGS:
        _imposed.on_torch(torch)
    _operators.start()
    _native.leave_hint("the program imported torch, and took no step with an optimizer of torch.optim")
