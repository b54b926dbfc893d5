"""How often `repro check --equivalent` is right: calibrate_equivalence.py [harmless] [float32] [bfloat16]."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FORMS = Path(__file__).resolve().parents[1] / "fixtures/python/equivalents.py"
NETS = ("mlp", "cnn", "transformer", "lstm", "conv1d")
SEEDS = 20


def judged(a: str, b: str) -> Any:
    first, second = ([sys.executable, str(FORMS), *words.split()] for words in (a, b))
    command = ["repro", "check", "--format", "json", "--equivalent", shlex.join(second), "--", *first]
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)


def furthest(report: Any) -> float:
    return float(max(it["distance"] / it["level"] for it in report["lock_step"]["places"]))


def harmless() -> None:
    print("| B differs in | " + " | ".join(NETS) + " |\n|---" + "|---" * len(NETS) + "|")
    for words in ("rewritten renamed", "rewritten pieces=4", "bfloat16"):
        # Batch normalisation over a part of the batch is another computation.
        nets = [net for net in NETS if not (net == "cnn" and "pieces" in words)]
        reports = {net: judged(f"{net} seeds={SEEDS}", f"{net} seeds={SEEDS} {words}") for net in nets}
        cells = (f"{reports[net]['verdict']}, {furthest(reports[net]):.1f}" if net in reports else "" for net in NETS)
        print(f"| {words} | " + " | ".join(cells) + " |", flush=True)


def faults(words: str, sizes: tuple[float, ...]) -> None:
    counts = {"pairs": 0, "passed": 0, "not judged": 0, "in the right module and pass": 0}
    ratios = []
    for net in NETS:
        for seed in range(SEEDS):
            kind, unit, size = ("forward", "backward")[seed % 2], seed % 3, sizes[seed // 2 % len(sizes)]
            both = f"{net} seed={seed} steps=1"
            report = judged(both, f"{both} {words} {kind}={size} in={unit}")
            first = report["first"] or {}
            counts["pairs"] += 1
            counts["passed"] += report["verdict"] == "close"
            counts["not judged"] += report["verdict"] == "inconclusive"
            counts["in the right module and pass"] += (first.get("module"), first.get("pass")) == (
                f"units.{unit}",
                kind,
            )
            ratios.append(first["relative"] / first["level"] if first else furthest(report))
    print(
        f"{words}, faults of {sizes}: {counts}, at {min(ratios):.0f} to {max(ratios):.0f} times the level", flush=True
    )


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["harmless", "float32", "bfloat16"]
    if "harmless" in chosen:
        harmless()
    if "float32" in chosen:
        faults("rewritten", (5e-6, 2e-5, 1e-4, 1e-3, 5e-3))
    if "bfloat16" in chosen:
        faults("bfloat16", (0.2, 0.5))
