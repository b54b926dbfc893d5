"""The commands of a wheel, whose programs lie inside the package."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    # Python ignores these, and the recorded command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # `repro setup` then finds this environment's torch, also where it is not activated.
    variables = os.environ | ({"REPRO_PYTHON": sys.executable} if sys.argv[1:2] == ["setup"] else {})
    os.execve(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]], variables)


def repro() -> None:
    _become("repro")


def repro_diff() -> None:
    _become("repro-diff")
