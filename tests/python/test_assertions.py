"""The assertions for a user's own tests, given this file's functions to run."""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import EXAMPLES, SOURCE, blocks_of, run, script

import repro_audit


def train(seed=0, first=0, eps=1e-5):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8, eps))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    checkpoint = Path(os.environ["REPRO_RUN_DIR"], "step2.pt")
    if first:
        model.load_state_dict(torch.load(checkpoint))
    for step in range(first, 4):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).sin().sum().backward()
        optimizer.step()
        if step == 1:
            torch.save(model.state_dict(), checkpoint)


def unseeded():
    train(seed=os.getpid())


def resumed_without_the_generator():
    train(first=2)


def with_another_epsilon():
    train(eps=1e-2)


def test_a_function_that_does_not_repeat_fails_with_the_report():
    with pytest.raises(AssertionError, match="the runs have other seeds"):
        repro_audit.assert_reproducible(unseeded)


def test_a_function_of_the_running_script_is_checked():
    program = script(
        """
        import repro_audit

        def train():
            from test_assertions import train
            train()

        if __name__ == "__main__":
            repro_audit.assert_reproducible(train)
        """,
        "my script.py",
    )
    run(sys.executable, program, PYTHONPATH=os.pathsep.join(sys.path))


@pytest.mark.parametrize("function", [lambda: None, functools.partial(train, 1), [].clear])
def test_a_function_that_cannot_be_imported_is_refused(function):
    with pytest.raises(repro_audit.Error, match="top level"):
        repro_audit.assert_reproducible(function)


def test_arguments_for_a_function_are_refused():
    with pytest.raises(repro_audit.Error, match="no arguments"):
        repro_audit.assert_reproducible(train, "1")


def test_a_resume_is_asserted():
    program = [sys.executable, EXAMPLES / "train.py"]
    repro_audit.assert_resumes(
        [*program, "--out", "{run_dir}"], [*program, "--resume={run_dir}/step8.pt"], options=["--logs", "it's here"]
    )
    with pytest.raises(AssertionError, match="rng-not-restored"):
        repro_audit.assert_resumes(train, resumed_without_the_generator)


def test_an_equivalence_is_asserted():
    with pytest.raises(AssertionError, match=r"forward pass of `1`[\s\S]*layer-argument"):
        repro_audit.assert_equivalent(train, with_another_epsilon, steps=1)


def test_the_guides_assertions_pass():
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    given = "import sys, repro_audit\nfrom test_assertions import train as train_old, train as train_new\n"
    exec(given + dict(blocks_of("guides/ci"))["python"], names := {})
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert [test() for test in tests] == [None] * 4


def configure(checks, repro):
    """A user's project with these lines, and a shell script in the place of `repro`."""
    Path("repro").write_text(f"#!/bin/bash\n{repro}\n")
    Path("repro").chmod(0o755)
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user NONE)
        include({SOURCE}/cmake/repro-check.cmake)
        add_executable(repro::cli IMPORTED)
        set_target_properties(repro::cli PROPERTIES IMPORTED_LOCATION {Path.cwd()}/repro)
        enable_testing()
        {checks}
        """)
    run("cmake", "-G", "Ninja", "-B", "built")


def test_the_guides_cmake_lines_make_their_checks():
    configure(dict(blocks_of("guides/ci"))["cmake"].removeprefix("find_package(repro REQUIRED)"), 'echo "$@" >>seen')
    run("ctest", "--test-dir", "built")
    run("cmake", "--build", "built", "--target", "repeats-update")
    assert Path("built/seen").read_text().splitlines() == [
        f"check --steps 10 --baseline {Path.cwd()}/golden.h5 -- train --out {{run_dir}}",
        "check --restart --at 8 -- train",
        "check --resume 'train' '--resume' ''{run_dir}'/step8.pt' -- train --out {run_dir}",
        "check --equivalent 'port' 'infer' -- python model.py infer",
        f"check --steps 10 --baseline {Path.cwd()}/golden.h5 --update -- train --out {{run_dir}}",
    ]


@pytest.mark.parametrize("mode", ["RESUME", "EQUIVALENT"])
def test_ctest_hands_the_shell_each_word_of_the_second_command_whole(mode):
    """`repro check` puts the quoted folder in the marker's place, as this stand-in does."""
    configure(
        f"""repro_add_check(NAME it COMMAND true {mode} printf <%s> "it's" "two words" --from={{run_dir}}/x)""",
        """echo "$2" >seen; sh -c "${3//'{run_dir}'/"'a b'"}" >>seen""",
    )
    run("ctest", "--test-dir", "built")
    assert Path("built/seen").read_text() == f"--{mode.lower()}\n<it's><two words><--from=a b/x>"
