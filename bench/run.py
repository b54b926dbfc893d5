"""Measures each target of docs/performance.md beside its peer: `./dev bench [PART...]`, of those in PARTS."""

import collections
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "build/dev/bench"
Command = list[str | Path]
# Steps in a turn, and turns.
EFFORT = {"mlp": (9, 12), "cnn": (1, 24), "transformer": (1, 10), "tiny": (200, 12), "many": (5, 24)}
STARTS = 2
MODELS = ("mlp", "cnn", "transformer")
OURS = {"control": "nothing, as a control", "repro": "`repro record`"}
# Whether glibc gives memory back at every step depends on the heap's layout, and moves a step by a third either way.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def spread(values: Iterable[float], form: str) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def recorded(command: Command, *options: str, log: str = "") -> Command:
    return ["repro", "record", "--force", *options, "-o", log or tempfile.mkdtemp(dir="."), "--", *command]


def trainer(language: str, *arguments: str) -> Command:
    return (
        [sys.executable, HERE / "steps.py", *arguments] if language == "Python" else [BUILT / "bench_steps", *arguments]
    )


class Trainer:
    """Stopped between its turns, so that its idle threads do not spin against another's."""

    def __init__(self, command: Command, variables: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env={**os.environ, **variables},
        )

    def train(self, steps: int) -> tuple[float, float]:
        """The median time of a step, and the peak memory so far in MiB."""
        assert self._process.stdin and self._process.stdout
        os.killpg(self._process.pid, signal.SIGCONT)
        os.write(self._process.stdin.fileno(), b"%d\n" % steps)
        seconds, memory = self._process.stdout.readline().split()
        os.killpg(self._process.pid, signal.SIGSTOP)
        return float(seconds), int(memory) / 1024

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGCONT)
        self._process.communicate()


@contextlib.contextmanager
def running(commands: Mapping[str, Command], variables: Mapping[str, str]) -> Iterator[dict[str, Trainer]]:
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(contextlib.closing(Trainer(command, variables)))
            for name, command in commands.items()
        }


def added_times(model: str, commands: Mapping[str, Command]) -> tuple[float, dict[str, list[float]]]:
    """The time of a step of the first command, and for each turn the share of that which each other command adds."""
    steps, turns = EFFORT[model]
    plain, shares = [], collections.defaultdict(list)
    for _ in range(STARTS):
        with running(commands, STEADY_HEAP) as trainers:
            for each in trainers.values():
                each.train(max(steps, 3))
            for turn in range(turns):
                times = {name: trainers[name].train(steps)[0] for name in list(trainers)[:: -1 if turn % 2 else 1]}
                plain.append(times.pop(next(iter(commands))))
                for name, seconds in times.items():
                    shares[name].append(seconds / plain[-1] - 1)
    return statistics.median(plain), shares


def compare(language: str, models: Iterable[str], titles: Mapping[str, str], device: str = "cpu") -> None:
    heading(f"{language}: added to a step of", "plain step", *titles.values())
    for model in models:
        plain = trainer(language, model, *(["", device] if language == "Python" else []))
        ours = {"plain": plain, "control": plain, "repro": recorded(plain), "ops": recorded(plain, "--ops", "0:")}
        ours["recorder"] = [*plain, "own.h5"]
        commands = {name: ours.get(name) or trainer(language, model, name, device) for name in ("plain", *titles)}
        step, added = added_times(model, commands)
        row(model, f"{step * 1000:.3g} ms", *(spread(added[name], ".1%") for name in titles))


def python(device: str = "cpu") -> None:
    peers = {"hash-tensor": "`hash_tensor` loop", "sha256": "SHA-256 loop", "debug-mode": "`DebugMode`"}
    compare("Python", MODELS, OURS | peers | {"ops": "`--ops 0:`"}, device)
    compare("Python", ["many"], OURS, device)


def cpp() -> None:
    compare("C++", [*MODELS, "tiny"], OURS | {"recorder": "a Recorder"})


def inside() -> None:
    heading("inside the recorder", "reading and writing the update", "hooks, batch and forward", "share of the step")
    for model in (*MODELS, "many", "transformer teacher", "transformer average"):
        command = recorded([sys.executable, HERE / "inside.py", *model.split()])
        subprocess.run(command, env=os.environ | STEADY_HEAP, check=True)


def digest() -> None:
    times = collections.defaultdict(list)
    for line in subprocess.check_output([BUILT / "bench_digest"], text=True).splitlines():
        times[line.split()[0]].append(float(line.split()[1]))
    heading("512 MiB", "GB/s", "share of a plain read's speed")
    for name, words in {
        "read": "plain read",
        "digest": "digest",
        "sketch": "with the sketch",
        "threads": "the same, on all threads",
    }.items():
        ratios = [read / own for read, own in zip(times["read"], times[name])]
        row(words, f"{0.5 * 2**30 / 1e9 / statistics.median(times[name]):.1f}", spread(ratios, ".0%"))


def memory() -> None:
    heading("model", "steps", "plain peak", "added by `repro record`")
    for language, model, counts in [
        ("Python", "strided", [2]),
        ("Python", "mlp", [100, 700]),
        ("C++", "tiny", [1000, 29_000]),
    ]:
        with running({"plain": trainer(language, model), "repro": recorded(trainer(language, model))}, {}) as both:
            for turn, count in enumerate(counts):
                plain, added = (each.train(count)[1] for each in both.values())
                row(
                    f"{model}, {language}",
                    f"{sum(counts[: turn + 1]):,}",
                    f"{plain:.0f} MiB",
                    f"{added - plain:.1f} MiB",
                )


def size() -> None:
    import h5py

    subprocess.run(recorded(trainer("Python", "cnn"), log="cnn.h5"), input=b"100\n", stdout=subprocess.PIPE, check=True)
    with h5py.File("cnn.h5") as log:
        stream = log["streams/main"]
        first, last = stream["commits"][2], stream["commits"][101]
        tables = {"entries": 12, "sketches": 96, "keys": 32, "text": 1}
        grown = sum(int(last[f"{name}_end"] - first[f"{name}_end"]) * width for name, width in tables.items()) / 99
        channels = stream["keys"]["channel"][
            stream["entries"][stream["commits"][100]["entries_end"] : last["entries_end"]]["key"]
        ]
        tensors, commit = sum(4 <= channel <= 7 for channel in channels), stream["commits"].dtype.itemsize
    heading("the cnn's log", "size")
    row("each tensor", "12 bytes")
    row(f"each step, beside its {tensors} tensors, unpacked", f"{grown + commit - 12 * tensors:.0f} bytes")
    row("100 steps, packed", f"{Path('cnn.h5').stat().st_size / 1024:.0f} KiB")


def timed(*command: str) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB."""
    start = time.perf_counter()
    done = subprocess.run([BUILT / "bench_peak", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert done.returncode == 1, done.stderr
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def diff() -> None:
    heading("steps", "tensors", "streams", "`repro-diff`", "its peak memory", "`h5diff`", "times as long")
    for shape in [
        (10_000, 200, 1),
        (100_000, 200, 1),
        (100_000, 10, 1),
        (1_000_000, 10, 1),
        (1000, 20, 26),
        (1000, 20, 256),
    ]:
        for log, value in (("a.h5", "0"), ("b.h5", "1")):
            subprocess.run(recorded([BUILT / "bench_logs", *map(str, shape), value], log=log), check=True)
        turns = [(timed("repro-diff", "a.h5", "b.h5"), timed("h5diff", "-q", "a.h5", "b.h5")) for _ in range(3)]
        ours, theirs = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
        ratios = spread((peer[0] / own[0] for own, peer in turns), ".1f")
        row(*(f"{n:,}" for n in shape), f"{ours:.2f} s", f"{turns[0][0][1]:.0f} MiB", f"{theirs:.2f} s", ratios)


PARTS = {"python": python, "cpp": cpp, "inside": inside, "digest": digest, "memory": memory, "size": size, "diff": diff}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or PARTS:
            python("cuda") if part == "gpu" else PARTS[part]()
