#!/usr/bin/env python3
"""Runs all of repro-audit that needs a GPU. It takes Python 3.12 or later with a CUDA torch, and no network.

The parts `build`, `cpp`, `python`, `benchmark` and `sanitizer` run in that order, each for at most 10 minutes. A test
that skips fails its part. `build` compiles what depends on the version of torch, and needs a C++20 compiler unless the
kit has been run with this version before. `sanitizer` needs the CUDA toolkit's compute-sanitizer.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KIT = Path(__file__).resolve().parent
MOST_SECONDS = 590


def torch_says(expression: str) -> str:
    return subprocess.check_output(
        [sys.executable, "-Wignore", "-c", f"import torch; print({expression})"], text=True
    ).strip()


def compile_program(program: Path) -> list[str | Path]:
    """The command for a program with a Recorder, which must be built for the LibTorch that it runs with."""
    torch, source = Path(torch_says("torch.__file__")).parent, KIT / "lib/repro/source"
    units = [
        KIT / "fixtures/on_device.cpp",
        *source.glob("libtorch/adapter/*.cpp"),
        *source.glob("libtorch/recorder/*.cpp"),
    ]
    Path("all.cpp").write_text("".join(f'#include "{unit}"\n' for unit in units))
    folders = [source, KIT / "include", torch / "include", torch / "include/torch/csrc/api/include"]
    libraries = [*KIT.glob("lib/repro/librepro_core-*.so"), *torch.glob("lib/lib*_cuda.so")]
    return [
        *(os.environ.get("CXX", "c++"), "-std=c++20", "-DNDEBUG", "-w", "all.cpp", "-o", program),
        *(f"-I{folder}" for folder in folders),
        # Loading LibTorch's CUDA libraries is what gives it the device.
        "-Wl,--no-as-needed,--allow-shlib-undefined",
        *libraries,
        *(f"-L{torch}/lib", "-ltorch_cpu", "-lc10", "-ldl"),
    ]


def commands_of(part: str, rehearses: bool) -> list[list[str | Path]]:
    program = Path(os.environ["REPRO_ON_DEVICE"])
    if part == "build":
        return [
            ["repro", "setup", "--python", sys.executable],
            *([] if program.exists() else [compile_program(program)]),
        ]
    if part == "cpp":
        return [[KIT / "tests/core", "[gpu]", "--allow-running-no-tests" if rehearses else "--warn=UnmatchedTestSpec"]]
    if part == "sanitizer":
        tools = () if rehearses else ("memcheck", "racecheck", "initcheck", "synccheck")
        return [
            ["compute-sanitizer", f"--tool={it}", "--error-exitcode=1", KIT / "tests/core", "[gpu]"] for it in tools
        ]
    if part == "python":
        return [[sys.executable, "-m", "pytest", "-ra", "-pno:cacheprovider", KIT / "tests/python/test_gpu.py"]]
    return [[sys.executable, KIT / "bench/run.py", "gpu-rehearsal" if rehearses else "gpu"]]


def run_until(command: list[str | Path], deadline: float) -> str | None:
    """Returns what went wrong."""
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"{Path(command[0]).name} exited with {status}" if status else None


def run_part(part: str, rehearses: bool) -> bool:
    print(f"== {part}", flush=True)
    start, skips = time.monotonic(), Path(os.environ["REPRO_SKIPS"])
    skips.write_text("")
    try:
        problems = (run_until(command, start + MOST_SECONDS) for command in commands_of(part, rehearses))
        problem = next(filter(None, problems), None)
    except OSError as error:
        problem = str(error)
    skipped = skips.read_text().splitlines()
    if not problem and any(not rehearses or "GPU" not in line.rpartition(".py")[2] for line in skipped):
        problem = "a test was skipped"
    outcome = f"FAILED: {problem}" if problem else "passed"
    print(
        *skipped,
        f"== {part} {outcome} in {time.monotonic() - start:.0f} s, {len(skipped)} skipped",
        sep="\n",
        flush=True,
    )
    return not problem


def prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get(variable)])])


def main() -> int:
    parts = ["build", "cpp", "python", "benchmark", "sanitizer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="all by default")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU: run on the CPU all that can run there")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{unknown.pop()} is no part. Choose among: {', '.join(parts)}")
    try:
        facts = torch_says("torch.__version__, torch.cuda.is_available(), torch.__path__[0]")
    except subprocess.CalledProcessError:
        sys.exit(f"{sys.executable} has no torch. Start this with the Python that has one: PYTHON {sys.argv[0]}")
    version, has_gpu, folder = facts.split(maxsplit=2)
    if has_gpu != "True" and not options.rehearse:
        sys.exit(f"FAILED: torch {version} finds no GPU here. To try the rest without one, add --rehearse.")

    prepend("PATH", KIT / "bin")
    prepend("PYTHONPATH", KIT / "packages")
    prepend("LD_LIBRARY_PATH", KIT / "libraries", KIT / "lib/repro", Path(folder, "lib"))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(
            REPRO_BUILD=str(KIT),
            REPRO_SKIPS=f"{scratch}/skipped.txt",
            REPRO_ON_DEVICE=f"{KIT}/built/on_device-{version}",
            XDG_CACHE_HOME=f"{KIT}/built",
            PYTHONDONTWRITEBYTECODE="1",
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        )
        chosen = [part for part in parts if part in options.parts or part == "build" or not options.parts]
        failed = [part for part in chosen if not run_part(part, options.rehearse)]
    passed = "rehearsed; no GPU was tested" if options.rehearse else "passed on the GPU"
    print(f"FAILED: {', '.join(failed)}" if failed else f"{', '.join(chosen)}: {passed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
