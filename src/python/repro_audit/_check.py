"""`repro check` as an assertion, for pytest."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from repro_audit._native import Error


def _tool() -> str:
    """The one that was installed with this package, and otherwise the one on PATH."""
    package = Path(__file__).parent
    places = [package / "bin", package.parent / "../../../bin", os.environ.get("PATH", "")]
    tool = shutil.which("repro", path=os.pathsep.join(map(str, places)))
    if tool is None:
        raise Error("the command `repro` is not on PATH. Install repro-audit's commands too.")
    return tool


def assert_reproducible(
    *command: str | os.PathLike[str],
    baseline: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    options: str | Iterable[str] = (),
) -> None:
    """Fails, with the report as its message, unless `repro check` passes for the command.

        assert_reproducible(sys.executable, "train.py", "--out", "{run_dir}", steps=20)

    `options` are further ones of `repro check`. With REPRO_UPDATE=1 in the environment, the baseline is rewritten.
    """
    __tracebackhide__ = True
    arguments = [_tool(), "check", *(shlex.split(options) if isinstance(options, str) else options)]
    if steps is not None:
        arguments += ["--steps", str(steps)]
    if baseline is not None:
        arguments += ["--baseline", os.fspath(baseline), *(["--update"] * (os.environ.get("REPRO_UPDATE") == "1"))]
    done = subprocess.run([*arguments, "--", *command], stdout=subprocess.PIPE, text=True, errors="replace")
    if done.returncode != 0:
        raise AssertionError(done.stdout or "`repro check` could not compare the runs: see its standard error")
