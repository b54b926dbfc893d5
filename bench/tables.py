"""The Markdown that the benchmarks print."""

import random
import statistics
from collections.abc import Iterable, Sequence


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def quartiles(values: Iterable[float], form: str) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def interval(by_start: Sequence[Sequence[float]]) -> str:
    """The median with its 95% interval. The bootstrap draws starts and then their turns, since a process's memory
    layout bears on all its turns alike."""
    source = random.Random(0)

    def drawn() -> float:
        starts = source.choices(by_start, k=len(by_start))
        return statistics.median(it for turns in starts for it in source.choices(turns, k=len(turns)))

    low, *_, high = statistics.quantiles([drawn() for _ in range(2000)], n=40)
    return f"{statistics.median(it for turns in by_start for it in turns):.2f} ({low:.2f} to {high:.2f})"
