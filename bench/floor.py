"""What floor.hpp's work takes within a Python step: `python floor.py MODEL`. Finding the tensors is not timed."""

import ctypes
import sys
import time
from collections.abc import Iterable

import steps
import torch
from tables import quartiles, row
from turns import BUILT

floor = ctypes.CDLL(str(BUILT / "libbench_floor.so"))
model, x, y = getattr(steps, sys.argv[1])()
optimizer = torch.optim.AdamW(model.parameters())


def time_to_hash(tensors: Iterable[torch.Tensor], with_sketch: bool) -> float:
    places = [number for tensor in tensors for number in (tensor.data_ptr(), tensor.nbytes)]
    array = (ctypes.c_int64 * len(places))(*places)
    start = time.perf_counter()
    floor.floor_hash(array, ctypes.c_size_t(len(places) // 2), with_sketch)
    return time.perf_counter() - start


def time_for_generator() -> float:
    start = time.perf_counter()
    state = torch.default_generator.get_state()
    return time.perf_counter() - start + time_to_hash([state], False)


def share_of_step(sketches_moments: bool) -> float:
    least = time_for_generator() + time_to_hash([x], x.is_floating_point()) + time_to_hash([y], False)
    start = time.perf_counter()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    plain = time.perf_counter() - start
    least += time_to_hash((weight.grad for weight in optimizer.param_groups[0]["params"]), True)
    start = time.perf_counter()
    optimizer.step()
    plain += time.perf_counter() - start
    least += time_to_hash(optimizer.state, True)
    moments = (state[key] for state in optimizer.state.values() for key in ("exp_avg", "exp_avg_sq"))
    least += time_to_hash(moments, sketches_moments) + time_for_generator()
    start = time.perf_counter()
    floor.floor_commit()
    return (least + time.perf_counter() - start) / plain


turns = [(share_of_step(True), share_of_step(False)) for _ in range(100 if sys.argv[1] in ("mlp", "many") else 24)]
row(sys.argv[1], *(quartiles(shares, ".1%") for shares in zip(*turns[2:])))
