"""A pytest plugin of the GPU kit. It writes each test's result at once, and leaves out those that have one."""

import json
import os
import signal
from pathlib import Path
from typing import Any

FILE = Path(os.environ["GPU_KIT_RESULTS"])
KEPT_CHARACTERS = 4000
MOST_SECONDS = 300


def pytest_collection_modifyitems(items: list[Any]) -> None:
    done = {json.loads(line)["id"] for line in FILE.read_text().splitlines()} if FILE.exists() else set()
    items[:] = [item for item in items if item.nodeid not in done]


def pytest_runtest_setup() -> None:
    """A test that hangs must fail within a round, or it would hang in the next one too."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"the test took over {MOST_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MOST_SECONDS)


def pytest_runtest_teardown() -> None:
    signal.alarm(0)


def _write(report: Any) -> None:
    notes = [value for _, value in getattr(report, "user_properties", ())]
    text = "\n".join([*notes, report.longrepr[2] if report.skipped else report.longreprtext]).strip()
    with FILE.open("a") as file:
        print(json.dumps({"id": report.nodeid, "outcome": report.outcome, "text": text[-KEPT_CHARACTERS:]}), file=file)


def pytest_collectreport(report: Any) -> None:
    if "PYTEST_XDIST_WORKER" not in os.environ and not report.passed:
        _write(report)


def pytest_runtest_logreport(report: Any) -> None:
    """A worker's reports come to the first process too."""
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or not report.passed):
        _write(report)
