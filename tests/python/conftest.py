import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("REPRO_BUILD", Path(__file__).parents[2] / "build/dev"))
sys.path.insert(0, os.environ.get("REPRO_PACKAGE", str(BUILD / "lib/repro/python")))
HERE = Path(__file__).parent

# Where the tests' programs train: on the `host`, by a GPU's route through the `stand-in`, or on `cuda`. A `rehearsal`
# does all that `cuda` does to a program, with the stand-in for a GPU.
DEVICE = os.environ.setdefault("TESTS_DEVICE", "host")
MOVE_TO = {"host": None, "stand-in": None, "rehearsal": "cpu", "cuda": "cuda"}[DEVICE]
STAND_IN = {
    "REPRO_CUDA_LIBRARY": str(BUILD / "tests/librepro_cuda_on_cpu.so"),
    "REPRO_CUDA_TAKES_CPU": "1",
    "REPRO_CUDA_ON_CPU_FAULT": "busy",
}
if DEVICE in ("stand-in", "rehearsal"):
    os.environ.update(STAND_IN)

# Its `python` starts with torch imported already. See "How the Python tests start programs" in docs/building.md.
WARM = BUILD / "tests/warm"
STARTS_WARM = (WARM / "bin/python").exists() and MOVE_TO is None and "TESTS_FRESH" not in os.environ


@pytest.fixture(scope="session")
def images():
    preloaded = (BUILD / "lib/repro/librepro_preload.so").resolve()
    command = [sys.executable, HERE.parent / "warm/images.py", WARM.resolve(), preloaded]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(BUILD / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    )
    monkeypatch.setenv("REPRO_BUILD", str(BUILD))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Recorded programs must get the package from `repro record` alone.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if STARTS_WARM and not request.node.get_closest_marker("fresh"):
        request.getfixturevalue("images")
        monkeypatch.setenv("PATH", str(WARM / "bin"), os.pathsep)
        monkeypatch.setattr(sys, "executable", str(WARM / "bin/python"))


@pytest.fixture(autouse=True)
def _on_the_device(_in_an_empty_folder, monkeypatch, request):
    if MOVE_TO is None or request.node.get_closest_marker("not_moved"):
        yield
        return
    monkeypatch.setenv("TESTS_MOVE_TO", MOVE_TO)
    monkeypatch.setenv("PYTHONPATH", str(HERE / "moving"), os.pathsep)
    with importlib.import_module("moving").start(MOVE_TO):
        yield


@pytest.fixture
def stand_in(monkeypatch):
    """The variables that give a program the stand-in's route. Without them it takes the host's."""
    for name in STAND_IN:
        monkeypatch.delenv(name, raising=False)
    return STAND_IN


@pytest.fixture
def on_device():
    """fixtures/on_device.cpp, built for the LibTorch in this Python's torch."""
    program = Path(os.environ.get("REPRO_ON_DEVICE", BUILD / "fixtures/fixture_on_device"))
    if not program.exists():
        pytest.skip(f"this needs {program.name}, which needs LibTorch")
    return program


def pytest_configure(config):
    if MOVE_TO is not None:
        # Before the recorder wraps the same functions.
        sys.path.append(str(HERE / "moving"))
        importlib.import_module("moving").start(MOVE_TO)
    config.addinivalue_line("markers", "not_moved(reason): its programs keep their devices under TESTS_DEVICE=cuda")
    config.addinivalue_line("markers", "fresh(reason): its programs start the real Python, and import torch anew")


def pytest_terminal_summary(terminalreporter):
    """`./dev test` ends by listing the skips of all tests, which ctest does not see within a file."""
    if listing := os.environ.get("REPRO_SKIPS"):
        with open(listing, "a") as file:
            for report in terminalreporter.stats.get("skipped", []):
                print(f"{report.nodeid.rpartition('/')[2]}: {report.longrepr[2].removeprefix('Skipped: ')}", file=file)
