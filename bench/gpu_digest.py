"""How fast a device's memory is hashed, against a plain read and `torch.hash_tensor`: gpu_digest.py DEVICE MIB."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from tables import heading, quartiles, row

import repro_audit

device, mebibytes = sys.argv[1], int(sys.argv[2])
tensor = torch.randn(mebibytes << 18, device=device)
recorder = repro_audit.Recorder("digest.h5", force=True)


def record() -> None:
    with recorder.step():
        recorder.record("tensor", tensor)


def seconds(read: Callable[[], object]) -> float:
    start = time.perf_counter()
    read()
    if tensor.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


ways = {"`sum`, as a plain read": tensor.sum, "`hash_tensor`": tensor.hash_tensor, "digest and sketch": record}
with recorder:
    turns = [[seconds(way) for way in ways.values()] for _ in range(12)][2:]
heading(f"{mebibytes} MiB on {device}", "GB/s", "share of a plain read's speed")
for index, name in enumerate(ways):
    speed = tensor.nbytes / 1e9 / statistics.median(turn[index] for turn in turns)
    row(name, f"{speed:.1f}", quartiles((turn[0] / turn[index] for turn in turns), ".0%"))
