"""Keeps torch.compile from seeing the recorder, which would change what it compiles, and so the numbers."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from repro_audit._core.frames import Function

_frames: Any = torch._C._dynamo.eval_frame

# True only in code that the compiler is tracing. A hook must then do nothing but call the original.
is_traced = torch.compiler.is_dynamo_compiling


def not_compiled(function: Function) -> Function:
    """The compiler passes over this function's own frame, as it does over the torch function that it stands for."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    return function


@not_compiled
def unseen(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` with the compiler off. It may be on in code that runs between two compiled graphs."""
    compiler = _frames.set_eval_frame(None)
    try:
        return function(*arguments)
    finally:
        _frames.set_eval_frame(compiler)


def _is_symbolic() -> bool:
    tracer = sys.modules.get("torch.fx._symbolic_trace")
    # The public function logs a warning. Newer versions keep a flag for each thread.
    ask = getattr(tracer, "_get_is_fx_tracing", None)
    return bool(ask() if ask else getattr(tracer, "_is_fx_tracing_flag", False))


def is_pretending() -> bool:
    """Whether modules are being run to make a graph or under a transform, on tensors that have no values."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or _is_symbolic()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    )
