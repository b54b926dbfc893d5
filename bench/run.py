"""Measures what recording and comparing cost: `./dev bench [PART...]`, of those in PARTS."""

import collections
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from features import files, reports, start_up, whole_programs
from instructions import instructions_in_a_step
from reruns import WORK
from tables import heading, interval, quartiles, row
from turns import BUILT, HERE, STEADY_HEAP, STEPS_BEFORE_TIMING, Command, recorded, running, step_ratios, trainer

MODELS = ("mlp", "cnn", "transformer")
HEAPS = {"default": {}, "kept": STEADY_HEAP}
OURS = {"control": "control", "repro": "`repro record`"}
CHEAPEST_PEER = {"hash-tensor": "`hash_tensor` loop"}
OTHER_PEERS = {"sha256": "SHA-256 loop", "debug-mode": "`DebugMode`", "ops": "`--ops 0:`"}
STAND_IN = {
    "REPRO_CUDA_LIBRARY": f"{BUILT.parent}/tests/librepro_cuda_on_cpu.so",
    "REPRO_CUDA_TAKES_CPU": "1",
    "REPRO_CUDA_ON_CPU_FAULT": "busy",
    "PYTHONPATH": f"{HERE.parent}/fixtures/python",
}


def variant(name: str, language: str, model: str, device: str) -> Command:
    plain = trainer(language, model, *(["", device] if language == "Python" else []))
    if name in ("plain", "control"):
        return plain
    if name in ("repro", "ops"):
        return recorded(plain, *(["--ops", "0:"] if name == "ops" else []))
    if name == "stand-in":
        return ["env", *map("=".join, STAND_IN.items()), *recorded(trainer(language, model, name))]
    return [*plain, name] if language == "C++" else trainer(language, model, name, device)


def compare(
    language: str, models: Iterable[str], titles: Mapping[str, str], heaps: Iterable[str] = HEAPS, device: str = "cpu"
) -> None:
    heading(language, "heap", "plain step", *titles.values())
    for model in models:
        for heap in heaps:
            commands = {name: variant(name, language, model, device) for name in ("plain", *titles)}
            step, ratios = step_ratios(model, commands, HEAPS[heap])
            row(model, heap, f"{step * 1000:.3g} ms", *(interval(ratios[name]) for name in titles))


def python() -> None:
    compare("Python", [*MODELS, "many"], OURS | CHEAPEST_PEER)


def cpp() -> None:
    compare("C++", [*MODELS, "tiny"], OURS | {"recorder": "a Recorder"})


def instructions() -> None:
    heading("thousands of instructions in a step", "plain", "added by recording")
    # The emulator is slow at products, so the batches are small. What is hashed of a model stays the same.
    for language, model, names in (
        ("Python", "mlp:2", ["repro"]),
        ("Python", "cnn:2:2", ["repro"]),
        ("Python", "transformer:1:1", ["repro"]),
        ("Python", "many", ["repro", "stand-in"]),
        ("C++", "tiny", ["repro", "recorder"]),
    ):
        plain = instructions_in_a_step(trainer(language, model), is_recorded=False)
        for name in names:
            added = instructions_in_a_step(
                trainer(language, model, *[name] * (name != "repro")),
                is_recorded=name != "recorder",
                variables=STAND_IN if name == "stand-in" else {},
            )
            title = f"{model.partition(':')[0]}, {language}" + f", {name}" * (name != "repro")
            row(title, f"{plain / 1000:,.0f}", f"{(added - plain) / 1000:,.0f}")


def floor() -> None:
    heading("Python", "share of the step", "with no sketch of the moments")
    for model in (*MODELS, "many"):
        subprocess.run([sys.executable, HERE / "floor.py", model], env=os.environ | STEADY_HEAP, check=True)
    floors = {"floor": "its floor", "recorder": "a Recorder", "recorder-floor": "its floor"}
    compare("C++", ["mlp", "tiny"], {"repro": OURS["repro"]} | floors, ["kept"])


def peers() -> None:
    compare("Python", MODELS, {"repro": OURS["repro"]} | OTHER_PEERS, ["kept"])


def gpu_host() -> None:
    compare("Python", ["many"], {"stand-in": "the host's part of a GPU's route"}, ["kept"])


def gpu(device: str) -> None:
    is_real = device != "cpu"
    subprocess.run(recorded([sys.executable, HERE / "gpu_digest.py", device, "4096" if is_real else "64"]), check=True)
    compare("Python", ["gpt", "many"] if is_real else ["many"], OURS | CHEAPEST_PEER, ["default"], device)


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
        row(words, f"{0.5 * 2**30 / 1e9 / statistics.median(times[name]):.1f}", quartiles(ratios, ".0%"))


def memory() -> None:
    heading("model", "steps", "plain peak", "added by `repro record`")
    for language, model, counts in [
        ("Python", "billion", [2]),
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


def scale() -> None:
    heading("tensors in a step", "plain step", "recorded", "added for each tensor")
    for layers in (100, 1000):
        command = trainer("Python", f"many:{layers}")
        with running({"plain": command, "repro": recorded(command)}, STEADY_HEAP) as both:
            turns = [[each.train(3)[0] for each in both.values()] for _ in range(10)][1:]
        added = quartiles(((ours - plain) / (10 * layers) * 1e6 for plain, ours in turns), ".1f")
        row(f"{10 * layers:,}", *(f"{statistics.median(it) * 1000:.1f} ms" for it in zip(*turns)), f"{added} µs")
    heading("steps of 10 tensors, with no framework", "to record and pack", "peak memory")
    for steps in (100_000, 1_000_000):
        seconds, peak = timed(*recorded([BUILT / "bench_logs", str(steps), "10", "1", "0"], log="a.h5"), status=0)
        row(f"{steps:,}", f"{seconds:.1f} s", f"{peak:.0f} MiB")


def size() -> None:
    import h5py

    subprocess.run(recorded(trainer("Python", "cnn"), log="cnn.h5"), input=b"100\n", stdout=subprocess.PIPE, check=True)
    with h5py.File("cnn.h5") as log:
        stream = log["streams/main"]
        first, last = stream["commits"][STEPS_BEFORE_TIMING], stream["commits"][101]
        tables = {"entries": 12, "sketches": 96, "keys": 32, "text": 1}
        grown: float = sum(int(last[f"{name}_end"] - first[f"{name}_end"]) * width for name, width in tables.items())
        grown /= 101 - STEPS_BEFORE_TIMING
        channels = stream["keys"]["channel"][
            stream["entries"][stream["commits"][100]["entries_end"] : last["entries_end"]]["key"]
        ]
        tensors, commit = sum(4 <= channel <= 7 for channel in channels), stream["commits"].dtype.itemsize
    heading("the cnn's log", "size")
    row("each tensor", "12 bytes")
    row(f"each step, beside its {tensors} tensors, unpacked", f"{grown + commit - 12 * tensors:.0f} bytes")
    row("100 steps, packed", f"{Path('cnn.h5').stat().st_size / 1024:.0f} KiB")


def timed(*command: str | Path, status: int = 1) -> tuple[float, float]:
    """Seconds, and the peak memory in MiB."""
    start = time.perf_counter()
    done = subprocess.run([BUILT / "bench_peak", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def diff() -> None:
    heading("steps", "tensors", "streams", "`repro-diff`", "its peak memory", "`h5diff`", "times as long")
    for shape in [
        (10_000, 200, 1),
        (100_000, 200, 1),
        (100_000, 10, 1),
        (1_000_000, 10, 1),
        (1000, 10_000, 1),
        (10, 1000, 1),
        (10, 1000, 102),
        (10, 1000, 1024),
    ]:
        for log, value in (("a.h5", "0"), ("b.h5", "1")):
            subprocess.run(recorded([BUILT / "bench_logs", *map(str, shape), value], log=log), check=True)
        turns = [(timed("repro-diff", "a.h5", "b.h5"), timed("h5diff", "-q", "a.h5", "b.h5")) for _ in range(3)]
        ours, theirs = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
        ratios = quartiles((peer[0] / own[0] for own, peer in turns), ".1f")
        row(*(f"{n:,}" for n in shape), f"{ours:.2f} s", f"{turns[0][0][1]:.0f} MiB", f"{theirs:.2f} s", ratios)
    heading("ranks, a file each", "`repro-diff`", "its peak memory", "`repro pack`", "its peak memory")
    for ranks in (102, 1024):
        for log, value in ((f"a{ranks}/", "0"), (f"b{ranks}/", "1")):
            subprocess.run(recorded([BUILT / "bench_logs", "10", "1000", str(ranks), value], log=log), check=True)
        comparing = timed("repro-diff", f"a{ranks}", f"b{ranks}")
        packing = timed("repro", "pack", "--force", f"a{ranks}", "-o", "a.h5", status=0)
        row(
            f"{ranks:,}",
            *(cell for time, peak in (comparing, packing) for cell in (f"{time:.2f} s", f"{peak:.0f} MiB")),
        )


def reruns() -> None:
    Path("picture").write_bytes(bytes(100_000))

    def seconds(*options: str) -> list[float]:
        command = ["repro", "check", *options, "--", sys.executable, str(HERE / "reruns.py")]
        lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
        return [float(line.split()[1]) for line in lines if line.startswith("took ")]

    turns = [(seconds("--in-place"), seconds()) for _ in range(9)]
    heading("work", "with `--in-place`", "with files of its own", "times as long")
    for index, name in enumerate(WORK):
        times = (f"{statistics.median(turn[side][index] for turn in turns):.2f} s" for side in (0, 1))
        row(name, *times, quartiles((own[index] / real[index] for real, own in turns), ".2f"))


OF_A_STEP = (python, cpp, peers, gpu_host, instructions, floor)
PARTS = {
    it.__name__.replace("_", "-"): it
    for it in (*OF_A_STEP, digest, memory, scale, size, diff, reruns, whole_programs, files, reports, start_up)
}

if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {**PARTS, "gpu": partial(gpu, "cuda"), "gpu-rehearsal": partial(gpu, "cpu")}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"{unknown.pop()} is no part. Choose among: {', '.join(PARTS)}, gpu")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or PARTS:
            parts[part]()
