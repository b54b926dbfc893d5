"""Where the recorder's own time goes in a Python step: `repro record -o FOLDER -- python inside.py MODEL`.

This leaves out what recording does to the program's caches, but has little noise.
"""

import collections
import statistics
import sys
import time

import steps
import torch

from repro_audit import _optimizers, _session, _tensors, _torch_hooks, _training

spent: collections.Counter[str] = collections.Counter()


def measure(part: str, owner: object, name: str) -> None:
    original = getattr(owner, name)

    def timed(*arguments: object, **keywords: object) -> None:
        start = time.perf_counter_ns()
        original(*arguments, **keywords)
        spent[part] += time.perf_counter_ns() - start

    setattr(owner, name, timed)


measure("all", _torch_hooks, "_tell_training")
measure("generators", _session.Session, "record_generators")
for module in (_tensors, _training, _optimizers):
    measure("tensors", module, "record_tensor")
model, x, y = getattr(steps, sys.argv[1])()
optimizer = torch.optim.AdamW(model.parameters())
turns = []
for _ in range(100 if sys.argv[1] == "mlp" else 12):
    spent.clear()
    start = time.perf_counter_ns()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    own, tensors, generators = spent["all"], spent["tensors"], spent["generators"]
    turns.append((tensors, generators, own - tensors - generators, own / (time.perf_counter_ns() - start - own)))
*parts, share = map(statistics.median, zip(*turns[2:]))
print(f"| {sys.argv[1]} |", " | ".join(f"{part / 1e6:.2f} ms" for part in parts), f"| {share:.1%} |")
