import importlib
import os
import sys
from importlib.metadata import version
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

# These test how objects die and how programs end, so theirs run with Python's own garbage collection.
NOT_QUICKENED = {"test_api", "test_attach", "test_hdf5_host", "test_trainers"}
# These start many short programs, and are not about the compiler.
WITHOUT_COMPILER = {
    "assertions",
    "bisect",
    "causes",
    "equivalent",
    "equivalent_port",
    "explain",
    "field_causes",
    "gpu_habits",
    "gpu_route",
    "guides",
    "html",
    "origins",
    "other_forms",
    "own_files",
    "pairing",
    "privacy",
    "processes",
    "requeue",
    "restart",
    "resume",
    "setup",
}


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
    if request.path.stem not in NOT_QUICKENED:
        monkeypatch.setenv("PYTHONPATH", str(HERE / "quick"))
    if request.path.stem.removeprefix("test_") in WITHOUT_COMPILER:
        monkeypatch.setenv("TESTS_DEFER_COMPILER", "1")
        # The shortcut relies on the inside of the pinned torch.
        monkeypatch.setenv("TESTS_DEFER_SHAPE_RULES", str(int(version("torch").startswith("2.14."))))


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


@pytest.fixture
def whole_torch(_in_an_empty_folder, monkeypatch):
    """For programs that compile or shard, which need the parts of torch whose import is otherwise put off."""
    monkeypatch.delenv("TESTS_DEFER_COMPILER")
    monkeypatch.delenv("TESTS_DEFER_SHAPE_RULES")


def pytest_terminal_summary(terminalreporter):
    """`./dev test` ends by listing the skips of all tests, which ctest does not see within a file."""
    if listing := os.environ.get("REPRO_SKIPS"):
        with open(listing, "a") as file:
            for report in terminalreporter.stats.get("skipped", []):
                print(f"{report.nodeid.rpartition('/')[2]}: {report.longrepr[2].removeprefix('Skipped: ')}", file=file)
