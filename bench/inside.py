"""Where the recorder's own time goes in a Python step: `repro record -o FOLDER -- python inside.py MODEL`.

This leaves out what recording does to the program's caches, but has little noise.
"""

import collections
import statistics
import sys
import time

import steps
import torch

from repro_audit import _native
from repro_audit._torch import wrapping

spent: collections.Counter[str] = collections.Counter()


def measure(part: str, owner: object, name: str) -> None:
    original = getattr(owner, name)

    def timed(*arguments: object, **keywords: object) -> object:
        start = time.perf_counter_ns()
        result = original(*arguments, **keywords)
        spent[part] += time.perf_counter_ns() - start
        return result

    setattr(owner, name, timed)


measure("all", wrapping, "_tell_adapter")
for event in ("before_update", "after_update"):
    measure("update", _native.Training, event)
model, x, y = getattr(steps, sys.argv[1])()
optimizer = torch.optim.AdamW(model.parameters())
turns = []
for _ in range(100 if sys.argv[1] in ("mlp", "many") else 12):
    spent.clear()
    start = time.perf_counter_ns()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    own, update = spent["all"], spent["update"]
    turns.append((update, own - update, own / (time.perf_counter_ns() - start - own)))
*parts, share = map(statistics.median, zip(*turns[2:]))
print(f"| {sys.argv[1]} |", " | ".join(f"{part / 1e6:.2f} ms" for part in parts), f"| {share:.1%} |")
