"""Has a program that was written for the CPU train on a device, as its author would port it.

Models are built on the CPU and then moved. Data stays there until it meets a model. Random numbers come from the CPU's
generator, so that the program's checkpoints, and what the tests expect of it, hold on any device.
"""

import concurrent.futures
import functools
import os

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

# These take tensors of several devices.
MIXING = {"to", "copy_", "type_as", "set_", "__set__", "_has_compatible_shallow_copy_type", "backward", "grad"}
DRAWING = {"rand_like", "randn_like", "randint_like", "bernoulli", "multinomial", "normal", "gumbel_softmax"}
DRAWING_IN_PLACE = {"normal_", "uniform_", "bernoulli_", "random_", "exponential_", "kaiming_uniform_"}
DRAWING_WITH_A_RATE = {"multi_head_attention_forward", "lstm", "gru"}
ASSIGNING = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if type(value) in (list, tuple, dict):
        return [tensor for it in (value.values() if type(value) is dict else value) for tensor in tensors_in(it)]
    return []


def moved(value, device):
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) is dict:
        return {key: moved(it, device) for key, it in value.items()}
    return type(value)(moved(it, device) for it in value) if type(value) in (list, tuple) else value


def draws(name, args):
    has_a_rate = name in DRAWING_WITH_A_RATE and any(type(it) is float and it > 0 for it in args)
    return has_a_rate or name in DRAWING or name in DRAWING_IN_PLACE or "dropout" in name


class Meeting(TorchFunctionMode):
    """Moves the arguments of a function to the device, where one of them is there."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        kinds = {it.device.type for it in tensors_in((args, kwargs))}
        if (
            self.device == "cpu"
            or self.device not in kinds
            or name in MIXING
            or name.startswith(("_foreach", "_fused"))
        ):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            return function(*moved(args, "cpu"), **kwargs)
        is_in_place = name in ASSIGNING or (name.endswith("_") and not name.endswith("__"))
        target = tensors_in((args, kwargs))[0]
        if draws(name, args) and self.device != "meta":
            result = function(*moved(args, "cpu"), **moved(kwargs, "cpu"))
            return target.data.copy_(result) if is_in_place else moved(result, self.device)
        if "cpu" not in kinds:
            return function(*args, **kwargs)
        device = target.device if is_in_place else self.device
        return function(*moved(args, device), **moved(kwargs, device))


class Moving(Meeting):
    """While it is entered, models are moved too."""

    is_entered = False

    def __enter__(self):
        self.is_entered = True
        # cuDNN's defaults round coarsely and race, and CUDA's autocast has another dtype, which no test expects.
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        return super().__enter__()

    def __exit__(self, *error):
        self.is_entered = False
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = True, False
        torch.set_autocast_dtype("cuda", torch.float16)
        return super().__exit__(*error)


def follow_backward(mode):
    """Torch turns function modes off for a backward pass, which must recompute a checkpoint as the forward did."""
    original = torch.autograd._engine_run_backward
    pools = {}

    def in_the_mode(*args, **kwargs):
        with Meeting(mode.device):
            return original(*args, **kwargs)

    def run_backward(*args, **kwargs):
        is_traced = any(type(it) is not torch.Tensor for it in tensors_in(args[0]))
        if not mode.is_entered or is_traced:
            return original(*args, **kwargs)
        if mode.device != "cpu" or torch._C._current_graph_task_id() != -1:
            return in_the_mode(*args, **kwargs)
        # As torch does for a GPU, so that a rehearsal has the program's hooks on another thread too.
        pool = pools.setdefault(os.getpid(), concurrent.futures.ThreadPoolExecutor(1))
        return pool.submit(in_the_mode, *args, **kwargs).result()

    torch.autograd._engine_run_backward = run_backward


@functools.cache
def start(device):
    """Returns the mode. Nothing is moved until that is entered."""
    mode, first = Moving(device), []

    def on_device(tensor):
        # As CUDA would, so that a rehearsal shows it.
        first[:] = first or [os.getpid()]
        assert first == [os.getpid()], "a device cannot be used after a fork"
        return tensor.to(device) if tensor.is_cpu else tensor

    def before(owner, name, change):
        original = getattr(owner, name)

        @functools.wraps(original)
        def changed(self, *args, **kwargs):
            return original(self, *change(*args) if mode.is_entered else args, **kwargs)

        setattr(owner, name, changed)

    def part(*args):
        if isinstance(args[1], nn.Module):
            args[1]._apply(on_device)
        return args

    def group(options):
        given = options["params"]
        options["params"] = [given] if isinstance(given, torch.Tensor) else list(given)
        for it in tensors_in(options["params"]):
            it.data = on_device(it.data) if device != "meta" else it.data
        return (options,)

    def kind(*args):
        return [device if it == "cpu" and device != "meta" else it for it in args]

    before(nn.Module, "__setattr__", part)
    before(nn.Module, "add_module", part)
    before(torch.optim.Optimizer, "add_param_group", group)
    before(torch.autocast, "__init__", kind)
    before(torch.amp.GradScaler, "__init__", kind)
    follow_backward(mode)
    return mode
