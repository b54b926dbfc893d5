"""Causes that people meet in the field, each from the logs alone, and what a report says must come next."""

import importlib.util
import re

import pytest
import torch
from support import SOURCE, record, shown

import repro_audit

FIELD = SOURCE / "fixtures/python/field.py"
spec = importlib.util.spec_from_file_location("field", FIELD)
field = importlib.util.module_from_spec(spec)
spec.loader.exec_module(field)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*lr_scheduler.step")


def compared(both, only_b):
    for log, faults in (("a.h5", both), ("b.h5", f"{both} {only_b}")):
        with repro_audit.Recorder(log, force=True):
            field.train(*faults.split())
    return repro_audit.diff("a.h5", "b.h5")


@pytest.mark.parametrize(
    ("cause", "both", "only_b", "evidence"),
    [
        ("side-model-not-restored", "", "resume lose-average", "`average`"),
        ("checkpoint-precision", "", "resume short-model", "fit bfloat16"),
        ("checkpoint-precision", "sgd", "resume short-model", "fit bfloat16"),
        ("checkpoint-precision", "", "resume short-optimizer", "exp_avg"),
        ("checkpoint-precision", "", "resume short-average", "`average/"),
        ("weights-untied", "", "untied", "`first.weight` and `second.weight` are one tensor in a.h5, and two in b.h5"),
        ("stale-weights", "autocast", "outer-autocast", "in b.h5, autocast stays on through the update"),
        ("stale-weights", "", "assign", "gives none of the optimizer's parameters a gradient"),
        ("stale-weights", "", "cached-scale", "after the weights were first updated"),
        ("accumulation", "class-weights", "pieces", "where rounding explains"),
        ("accumulation", "", "pieces undivided", "one is 2 times the other"),
        ("accumulation", "pieces", "undivided", "one's loss is 2 times the other's"),
        ("accumulation", "pieces", "clears-each", "the gradients add up to something else"),
        ("batch-size", "", "pieces", "8 samples in 2 micro-batches"),
        ("extra-forward", "norm", "recompute", "`body.1.num_batches_tracked` is 1 in a.h5 and 2 in b.h5"),
        ("extra-forward", "norm", "peek", "is 0 in a.h5 and 1 in b.h5"),
        ("dataset-state", "jitter", "resume", "the same samples, with other values in `input.0`"),
        ("dataset-state", "jitter worker", "persistent", "loader.persistent_workers: false against true"),
        ("dataset-state", "jitter", "worker", "loader.workers: 0 against 1"),
        ("optimizer-not-restored", "scaler", "resume lose-scaler", "`scaler.scale` is 16 in a.h5 and 8 in b.h5"),
    ],
)
def test_the_cause_ranks_first(cause, both, only_b, evidence):
    report = compared(both, only_b)
    assert report.verdict == "diverged", report
    assert report.causes[0].id == cause, report
    assert evidence in "\n".join(report.causes[0].evidence), report


def test_every_loss_that_the_logs_show_is_given():
    report = compared("scaler", "resume lose-optimizer lose-scheduler lose-scaler lose-average")
    likely = [cause["summary"] for cause in report.data["causes"] if cause["confidence"] == "likely"]
    assert sorted(likely) == [
        "an average, target or teacher was not restored",
        "the loss scaler's state was not restored",
        "the optimizer's state was not restored",
        "the schedule was not restored",
    ], report


def small_run(log, first, positions):
    with repro_audit.Recorder(log, force=True):
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if first:
            model.load_state_dict(torch.load("model.pt"))
        for step, position in enumerate(positions, first):
            optimizer.zero_grad()
            model(torch.full((2, 2), float(position))).square().sum().backward()
            optimizer.step()
            if step == 1:
                torch.save(model.state_dict(), "model.pt")


def test_a_fix_names_no_sampler_where_the_loop_has_none():
    small_run("a.h5", 0, [0, 1, 2, 3])
    small_run("b.h5", 2, [0, 1])
    cause = repro_audit.diff("a.h5", "b.h5").causes[0]
    assert cause.id == "data-position-not-restored"
    assert "sampler" not in cause.fix and "loader" not in cause.fix.lower()


@pytest.mark.parametrize("keeps_optimizer", [False, True])
def test_a_restart_within_one_process_is_no_reseeding(keeps_optimizer):
    with repro_audit.Recorder("a.h5"):
        model = torch.nn.Linear(2, 2)
        optimizer, state = torch.optim.Adam(model.parameters()), None
        for _ in range(2):
            torch.manual_seed(0)
            optimizer = optimizer if keeps_optimizer else torch.optim.Adam(model.parameters())
            if state:
                optimizer.load_state_dict(torch.load(state))
            for step in range(4):
                model(torch.randn(2, 2)).sum().backward()
                optimizer.step()
                if step == 1:
                    torch.save(optimizer.state_dict(), state := "optimizer.pt")
    assert "reseeded" not in [warning["id"] for warning in shown("a.h5")["warnings"]]


def test_an_unproved_report_ends_with_the_command_that_proves_it(tmp_path):
    (tmp_path / "train.py").write_text(FIELD.read_text())
    record("a.h5", "train.py")
    record("b.h5", "train.py", "resume", "lose-optimizer")
    last = str(repro_audit.diff("a.h5", "b.h5")).splitlines()[-1]
    assert re.search(r"repro explain --resume .*train.py. .*train.py resume lose-optimizer", last)
    assert repro_audit.diff("a.h5", "a.h5").data["next"] == []
