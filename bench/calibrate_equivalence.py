"""How often `repro check --equivalent` is right: calibrate_equivalence.py [harmless] [float32] [bfloat16]."""

import collections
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
    verdicts: collections.Counter[str] = collections.Counter()
    ratios, placed = [], 0
    for net in NETS:
        for seed in range(SEEDS):
            kind, unit, size = ("forward", "backward")[seed % 2], seed % 3, sizes[seed // 2 % len(sizes)]
            both = f"{net} seed={seed} steps=1"
            report = judged(both, f"{both} {words} {kind}={size} in={unit}")
            verdicts[report["verdict"]] += 1
            first = report["first"] or {}
            if (first.get("module"), first.get("pass")) == (f"units.{unit}", kind):
                placed += 1
            else:
                found = report["reasons"] or first or f"{furthest(report):.1f} times the level"
                print(f"{both} {kind}={size} in={unit}: {report['verdict']}, {found}", file=sys.stderr)
            if first:
                ratios.append(first["relative"] / first["level"])
    counts = [verdicts.total(), *(verdicts[it] for it in ("close", "inconclusive", "diverged")), placed]
    cells = [words, f"{sizes[0]:g} to {sizes[-1]:g}", *counts, f"{min(ratios):.0f} to {max(ratios):,.0f}"]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["harmless", "float32", "bfloat16"]
    if "harmless" in chosen:
        harmless()
    print("\n| B is | size | pairs | close | inconclusive | diverged | in the right place | times the level |")
    print("|---" * 8 + "|")
    if "float32" in chosen:
        faults("rewritten", (2e-6, 1e-5, 1e-4, 1e-3, 5e-3))
    if "bfloat16" in chosen:
        faults("bfloat16", (0.1, 0.2, 0.5))
