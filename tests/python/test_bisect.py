"""The guide to `git bisect`, on a real repository."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import commands_of, record, run, shown

PROGRAM = """import torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), {rate})
for step in range(8):
    model(torch.randn(2, 2)).sum().backward()
    optimizer.step()
    {more}
"""
pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="this needs git")


def git(*words):
    return run("git", *words).stdout.strip()


def commit(message, rate=0.1, more=""):
    Path("train.py").write_text(PROGRAM.format(rate=rate, more=f"{more}  # {message}"))
    git("add", "train.py")
    git("commit", "-m", message)
    return git("rev-parse", "HEAD")


@pytest.fixture(autouse=True)
def _in_a_repository(monkeypatch, _in_an_empty_folder):
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.invalid")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "--initial-branch=main", "project")
    monkeypatch.chdir("project")


def test_the_guide_finds_the_commit_past_those_that_crash():
    commit("first")
    git("tag", "v1.0")
    for number in range(2):
        commit(f"crashes {number}", more="1 / 0")
    commit("mended")
    culprit = commit("another rate", rate=0.2)
    commit("last", rate=0.2)
    output = "".join(run("sh", "-c", line).stdout for line, _ in commands_of("bisect"))
    assert f"{culprit} is the first" in output
    assert Path("repro-logs").is_dir()
    assert git("status", "--porcelain") == ""


def test_only_a_difference_counts_as_bad():
    commit("first")
    check = ["repro", "check", "--baseline", "../golden.h5"]
    run(*check, "--bisect", "--", "python", "train.py", status=128)
    run(*check, "--update", "--", "python", "train.py")
    run(*check, "--bisect", "--", "./not-built", status=125)
    commit("crashes", more="1 / 0")
    run(*check, "--bisect", "--", "python", "train.py", status=125)


def test_a_log_notes_its_commit_and_whether_the_tree_was_dirty():
    first = commit("first")
    record("a.h5", "train.py")
    Path("train.py").write_text(PROGRAM.format(rate=0.2, more=""))
    record("b.h5", "train.py")
    launches = [shown(log)["launches"][0] for log in ("a.h5", "b.h5")]
    assert [(it["commit"], it["dirty"]) for it in launches] == [(first, False), (first, True)]
    report = json.loads(run("repro-diff", "a.h5", "b.h5", "--format", "json", status=1).stdout)
    assert report["environment"] == [{"key": "commit", "a": first[:12], "b": f"{first[:12]}, with changes"}]
