"""`repro check` as assertions, for pytest."""

import inspect
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from repro_audit._native import Error

Word = str | os.PathLike[str]
Function = Callable[[], object]
Program = Function | str | Sequence[Word]
Options = str | Iterable[str]


def _tool() -> str:
    """The one that was installed with this package, and otherwise the one on PATH."""
    package = Path(__file__).parent
    places = [package / "bin", package.parent / "../../../bin", os.environ.get("PATH", "")]
    tool = shutil.which("repro", path=os.pathsep.join(map(str, places)))
    if tool is None:
        raise Error("the command `repro` is not on PATH. Install repro-audit's commands too.")
    return tool


def _calling(function: Function) -> list[str]:
    """A command that imports the function and calls it. It needs no variable or file of ours, so that the commands
    which a report ends with can be run later."""
    name = getattr(function, "__qualname__", repr(function))
    module = inspect.getmodule(function)
    if module is None or getattr(module, name, None) is not function or not getattr(module, "__file__", None):
        raise Error(
            f"a new process cannot import `{name}`. Give a function that is defined at the top level of a .py file."
        )
    file = Path(str(module.__file__)).absolute()
    imported = module.__name__ if module.__name__ != "__main__" else module.__spec__ and module.__spec__.name
    imported = imported or file.stem
    root = file.parents[imported.count(".") + (file.stem == "__init__")]
    added = [it for it in map(os.path.abspath, sys.path) if not it.startswith((sys.prefix, sys.base_prefix))]
    path = list(dict.fromkeys([str(root), *added]))
    call = f"importlib.import_module({imported!r}).{name}()"
    return [sys.executable, "-c", f"import importlib, sys; sys.path[:0] = {path!r}; {call}"]


def _words(program: Program) -> list[str]:
    if callable(program):
        return _calling(program)
    return shlex.split(program) if isinstance(program, str) else [os.fspath(word) for word in program]


def _line(program: Program) -> str:
    """`repro check` quotes the run's folder itself, so the marker must stand outside our quotes."""
    marker = "{run_dir}"
    return " ".join(
        marker.join(shlex.quote(part) if part else "" for part in word.split(marker)) or "''"
        for word in _words(program)
    )


def _check(program: Program, steps: int | None, options: Options, *mode: str) -> None:
    __tracebackhide__ = True
    arguments = [_tool(), "check", "--verbose", *(shlex.split(options) if isinstance(options, str) else options), *mode]
    if steps is not None:
        arguments += ["--steps", str(steps)]
    done = subprocess.run([*arguments, "--", *_words(program)], stdout=subprocess.PIPE, text=True, errors="replace")
    if done.returncode != 0:
        raise AssertionError(done.stdout or "`repro check` could not compare the runs: see its standard error")


def assert_reproducible(
    *command: Word | Function, baseline: Word | None = None, steps: int | None = None, options: Options = ()
) -> None:
    """Fails, with the report as its message, unless `repro check` passes for the command or the function.

        assert_reproducible(sys.executable, "train.py", "--out", "{run_dir}", steps=20)
        assert_reproducible(train, steps=20)

    A function is called with no arguments, in a new process for each run. `options` are further ones of `repro check`.
    With REPRO_UPDATE=1 in the environment, the baseline is rewritten.
    """
    __tracebackhide__ = True
    words = [word for word in command if not callable(word)]
    functions = [word for word in command if callable(word)]
    if functions and len(command) > 1:
        raise Error("a function is called with no arguments. Give it alone, or write another that passes them.")
    mode = [] if baseline is None else ["--baseline", os.fspath(baseline)]
    if mode and os.environ.get("REPRO_UPDATE") == "1":
        mode.append("--update")
    _check(functions[0] if functions else words, steps, options, *mode)


def _at(step: int | None) -> list[str]:
    return [] if step is None else ["--at", str(step)]


def assert_restarts(
    program: Program, *, at: int | None = None, steps: int | None = None, options: Options = ()
) -> None:
    """Fails unless the program, started again with its files as they stood after a save, goes on bit for bit.

    It is a function, a list of a command's words, or those words in one string. `at` is the step of the save.
    """
    __tracebackhide__ = True
    _check(program, steps, options, "--restart", *_at(at))


def assert_resumes(
    whole: Program, resumed: Program, *, at: int | None = None, steps: int | None = None, options: Options = ()
) -> None:
    """Fails unless `resumed` rejoins the run of `whole` bit for bit. They are given as for `assert_restarts`.

    It gets that run's last files, or those after the save at step `at`.
    """
    __tracebackhide__ = True
    _check(whole, steps, options, "--resume", _line(resumed), *_at(at))


def assert_equivalent(original: Program, other: Program, *, steps: int | None = None, options: Options = ()) -> None:
    """Fails unless the two compute the same up to rounding. They are given as for `assert_restarts`."""
    __tracebackhide__ = True
    _check(original, steps, options, "--equivalent", _line(other))
