"""What files of its own cost a rerun. Under `repro check`, this prints the seconds of each kind of work."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

FILES = 20_000


def importing() -> None:
    import torch  # noqa: F401


def reading() -> None:
    for _ in range(FILES):
        Path("picture").read_bytes()


def saving() -> None:
    torch = sys.modules["torch"]
    torch.save(torch.ones(25_000_000), "last.pt")


def training() -> None:
    torch = sys.modules["torch"]
    model = torch.nn.Linear(256, 256)
    for _ in range(1000):
        model(torch.ones(64, 256)).sum().backward()


WORK: dict[str, Callable[[], None]] = {
    "`import torch`": importing,
    f"reading {FILES:,} files of 100 kB from the page cache": reading,
    "saving 100 MB over a checkpoint": saving,
    "1,000 forward and backward passes": training,
}

if __name__ == "__main__":
    for work in WORK.values():
        start = time.perf_counter()
        work()
        print("took", time.perf_counter() - start)
    sys.exit(1)  # so that the check makes no second run
