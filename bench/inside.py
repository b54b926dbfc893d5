"""Where the recorder's own time goes in a Python step: `repro record -o FOLDER -- python inside.py MODEL [OTHER]`.

This leaves out what recording does to the program's caches, but has little noise. OTHER is a copy of the model that the
program keeps: an untouched `teacher`, or an `average`, whose row also has the time of one read of it.
"""

import collections
import copy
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
kind = "".join(sys.argv[2:])
other = copy.deepcopy(model).requires_grad_(False) if kind else torch.nn.Module()
turns, reads = [], []
for _ in range(100 if sys.argv[1] in ("mlp", "many") else 24):
    spent.clear()
    start = time.perf_counter_ns()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    own, update = spent["all"], spent["update"]
    turns.append((update, own - update, own / (time.perf_counter_ns() - start - own)))
    if kind == "average":
        start = time.perf_counter_ns()
        for mean in other.parameters():
            torch.hash_tensor(mean)
        reads.append(time.perf_counter_ns() - start)
        for mean, weight in zip(other.parameters(), model.parameters()):
            mean.data.lerp_(weight.data, 0.1)
*parts, share = map(statistics.median, zip(*turns[2:]))
read = f" (one read: {statistics.median(reads) / 1e6:.2f} ms)" if reads else ""
print(
    f"| {' with its '.join(sys.argv[1:])}{read} |",
    " | ".join(f"{part / 1e6:.2f} ms" for part in parts),
    f"| {share:.1%} |",
)
