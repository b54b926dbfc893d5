"""Where the recorder's own time goes in a Python step: `repro record -o FOLDER -- python inside.py MODEL`.

This leaves out what recording does to the program's caches, but has little noise.
"""

import collections
import statistics
import sys
import time
from collections.abc import Callable

import steps
import torch

from repro_audit import _torch_hooks

spent: collections.Counter[str] = collections.Counter()
tell = _torch_hooks._tell_training


def timed(method: Callable[..., object], *arguments: object) -> None:
    start = time.perf_counter_ns()
    tell(method, *arguments)
    spent[method.__name__] += time.perf_counter_ns() - start


_torch_hooks._tell_training = timed
model, x, y = getattr(steps, sys.argv[1])()
optimizer = torch.optim.AdamW(model.parameters())
turns = []
for _ in range(100 if sys.argv[1] == "mlp" else 12):
    spent.clear()
    start = time.perf_counter_ns()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    own, before, after = spent.total(), spent["_take_gradients"], spent["after_update"]
    turns.append((own - before - after, before, after, own / (time.perf_counter_ns() - start - own)))
*parts, share = map(statistics.median, zip(*turns[2:]))
print(f"| {sys.argv[1]} |", " | ".join(f"{part / 1e6:.2f} ms" for part in parts), f"| {share:.1%} |")
