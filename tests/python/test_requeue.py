"""A job that is killed and started again, into one folder."""

import shutil
import signal
from pathlib import Path

import pytest
from support import EXAMPLES, ids, outcome, record, run, shown, steps

import repro_audit

JOB = EXAMPLES / "requeued.py"


def preempt(folder, step):
    record(folder, JOB, "--die-after", step, status=-signal.SIGKILL)


def test_kills_followed_by_sound_seams_are_no_failure():
    preempt("job", 6)
    assert outcome("job") == "inconclusive"
    preempt("job", 8)
    record("job", JOB)
    assert steps("job") == {"main": 10}
    report = repro_audit.diff("job")
    assert (report.verdict, report.steps_compared, ids(report.left_out)) == ("identical", 2, ["no-replay"])
    assert run("repro-diff", "job").stdout.startswith("IDENTICAL")

    Path("checkpoint.pt").unlink()
    record("whole.h5", JOB)
    run("repro", "pack", "-o", "job.h5", "job")
    for log in ("job", "job.h5"):
        report = repro_audit.diff("whole.h5", log)
        assert (report.verdict, report.steps_compared, report.warnings) == ("identical", 10, [])


@pytest.mark.parametrize("killed_after", [4, 6], ids=["at its checkpoint", "with steps to replay"])
def test_each_thing_that_a_restart_forgets_breaks_the_seam(killed_after):
    preempt("killed", killed_after)
    shutil.copy("checkpoint.pt", "saved.pt")
    for forgotten, place in {
        "generator": "5 rng torch.cpu",
        "optimizer": "5 optimizer 0.weight.step",
        "scheduler": "5 setting scheduler.last_epoch",
    }.items():
        shutil.copy("saved.pt", "checkpoint.pt")
        shutil.copytree("killed", forgotten)
        record(forgotten, JOB, "--forget", forgotten)
        assert outcome(forgotten) == place
        assert [warning["id"] for warning in shown(forgotten)["warnings"]] == ["broken-seam"]
