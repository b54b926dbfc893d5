"""Times each feature from its start to its end, at a usual size and at ten times that, against the plain program."""

import json
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from tables import heading, row
from turns import BUILT, HERE

PYTHON = shlex.quote(sys.executable)
JOB = f"{PYTHON} {shlex.quote(str(HERE / 'job.py'))}"
RECORD = "repro record -o repro-logs/a.h5"
WRITES = """import sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 2); model(torch.ones(2)).sum().backward(); torch.optim.SGD(model.parameters()).step()
kind, count = sys.argv[1], int(sys.argv[2])
if kind == "tensors": torch.save({str(i): torch.ones(1 << 18) for i in range(count)}, "out/big.pt")
if kind == "lines": open("out/big.csv", "w").write("".join(f"{i},{i / 7}\\n" for i in range(count)))
for i in range(count if kind == "files" else 0): open(f"out/{i}.json", "w").write(f'{{"score": {i / 7}}}')
"""


def measured(line: str, status: int) -> tuple[float, float, str]:
    """Seconds, the largest process's peak in MiB, and what was printed."""
    for folder in ("out", "repro-logs"):
        shutil.rmtree(folder, ignore_errors=True)
    start = time.perf_counter()
    done = subprocess.run(
        [BUILT / "bench_peak", "sh", "-c", f"mkdir out repro-logs; {line}"], capture_output=True, text=True
    )
    assert done.returncode == status, line + done.stdout[-2000:] + done.stderr[-2000:]
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024, done.stdout


def against_plain(title: str, sizes: Mapping[str, str], features: Mapping[str, tuple[str, int]]) -> None:
    """A cell is the time of each run that the command makes, over that of the plain program before and after it."""
    columns = []
    for program in sizes.values():
        before, plain_peak, _ = min(measured(program, 0) for _ in range(2))
        cells = [f"{before:.1f} s, {plain_peak:.0f} MiB"]
        for template, status in features.values():
            seconds, peak, printed = measured(template.replace("PROGRAM", program), status)
            after = measured(program, 0)[0]
            runs = json.loads(printed)["runs"] if "--format json" in template else 1
            ratio = seconds / runs / statistics.mean((before, after))
            cells.append(f"{runs} of " * (runs > 1) + f"{ratio:.1f}, {peak - plain_peak:+.0f} MiB")
            before = after
        columns.append(cells)
    heading(title, *sizes)
    for cells_of_row in zip(("plain", *features), *columns):
        row(*cells_of_row)


def whole_programs() -> None:
    check, explain = "repro check --format json", "repro explain --format json"
    against_plain(
        "Python",
        {"100 steps": f"{JOB} 5 3", "1,000 steps": f"{JOB} 50 3", "100 steps, 10 times the layers": f"{JOB} 5 30"},
        {
            "`record`": (f"{RECORD} -- PROGRAM", 0),
            "a Recorder": ("PROGRAM recorder", 0),
            "`record --detail full`": (f"{RECORD} --detail full -- PROGRAM", 0),
            "`record --ops 0:`": (f"{RECORD} --ops 0: -- PROGRAM", 0),
            "`check`": (f"{check} -- PROGRAM", 0),
            "`check --restart`": (f"{check} --restart -- PROGRAM", 0),
            "`check --equivalent`": (f"{check} --equivalent 'PROGRAM foreach' -- PROGRAM", 0),
            "`explain`": (f"{explain} 'PROGRAM unseeded'", 1),
            "`explain`, a NaN": (f"{explain} 'PROGRAM nan'", 0),
            "`explain --restart`": (f"{explain} --restart 'PROGRAM forgets'", 1),
        },
    )
    lengths = (1000, 10_000)
    for steps in lengths:
        Path(f"{steps}.txt").write_text(f"{steps}\n")
    against_plain(
        "C++",
        {f"{steps:,} steps": f"{BUILT}/bench_steps tiny <{steps}.txt" for steps in lengths},
        {
            "`record`": (f"{RECORD} -- PROGRAM", 0),
            "a Recorder": ("PROGRAM recorder", 0),
            "`record --ops 0:`": (f"{RECORD} --ops 0: -- PROGRAM", 0),
            "`check`": (f"{check} -- sh -c 'PROGRAM'", 0),
            "`explain`": (f"{explain} 'PROGRAM'", 0),
        },
    )


def files() -> None:
    Path("writes.py").write_text(WRITES)
    for kind, unit, count in (
        ("tensors", "MiB of tensors", 100),
        ("lines", "lines", 100_000),
        ("files", "files", 1000),
    ):
        against_plain(
            "a program that writes",
            {f"{n:,} {unit}": f"{PYTHON} writes.py {kind} {n}" for n in (count, 10 * count)},
            {"`record`": (f"{RECORD} -- PROGRAM", 0), "`check`": ("repro check --format json -- PROGRAM", 0)},
        )


def reports() -> None:
    heading("milliseconds", "100 steps", "10,000 steps", "100,000 steps")
    sizes = (100, 10_000, 100_000)
    for steps in sizes:
        for value in (0, 1):
            measured(f"repro record -f -o {steps}.{value}.h5 -- {BUILT}/bench_logs {steps} 200 1 {value}", 0)
    for name, (template, status) in {
        "`repro-diff`": ("repro-diff A B", 1),
        "with `--format html`": ("repro-diff A B --format html", 1),
        "with `--tolerance`": ("repro-diff A B --tolerance 1e-9", 1),
        "`repro::diff`": (f"{BUILT}/bench_compare A B", 1),
        "`repro_audit.diff`, with Python's start": (f'{PYTHON} -c \'import repro_audit as r; r.diff("A", "B")\'', 0),
        "`repro show`": ("repro show A", 0),
        "`repro pack`": ("repro pack -f A -o packed.h5", 0),
    }.items():
        lines = [template.replace("A", f"{steps}.0.h5").replace("B", f"{steps}.1.h5") for steps in sizes]
        row(name, *(f"{1000 * min(measured(line, status)[0] for _ in range(3)):,.0f}" for line in lines))


def start_up() -> None:
    heading("milliseconds", "plain", "under `repro record`")
    for name, line in {
        "Python": f"{PYTHON} -c pass",
        "Python with torch": f"{PYTHON} -c 'import torch'",
        "a LibTorch program": f"{BUILT}/bench_steps tiny </dev/null",
    }.items():
        turns = [[measured(it, 0)[0] for it in (line, f"{RECORD} -- {line}")] for _ in range(5)]
        row(name, *(f"{1000 * min(times):,.0f}" for times in zip(*turns)))
