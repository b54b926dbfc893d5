"""`repro check --equivalent` holds the example's LibTorch port against its original."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import COMPILES, HAS_SCRIPT, SOURCE, blocks_of, equivalent, libtorch_fixture, python, run

pytestmark = pytest.mark.not_moved("it compares with what was computed on a CPU")

MODEL = SOURCE / "examples/port/model.py"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run("env", "-C", folder, sys.executable, MODEL, "export", *["script"] * HAS_SCRIPT)
    return folder


@pytest.fixture
def port(exported, request):
    if "script" in request.node.name and not HAS_SCRIPT:
        pytest.skip("this torch has no TorchScript")
    program = Path(os.environ["REPRO_BUILD"], "examples/port")
    if not program.is_file():
        pytest.skip("LibTorch was not found, so the port was not built")
    shutil.copytree(exported, ".", dirs_exist_ok=True)
    return program


@pytest.mark.parametrize("words", ["train", "train script", "infer"])
def test_a_right_port_is_close(port, words):
    report = equivalent(python(MODEL, words.split()[0]), f"{port} {words}", status=0)
    assert (report["verdict"], report["steps_compared"]) == ("close", 3 if "train" in words else 0)
    places = {(it["module"], it["name"], it["pass"]) for it in report["lock_step"]["places"]}
    assert {("mix", "output", "forward"), ("", "output", "forward")} <= places
    assert (("mix", "output", "backward") in places) == ("train" in words)


def test_the_guides_commands_print_its_report(port):
    shown, commands = (block for language, block in blocks_of("guides/equivalent") if not language)
    shutil.copy(MODEL, ".")
    Path("port").symlink_to(port)
    printed = run("sh", "-ec", commands, status=1).stdout.splitlines()
    # The distances depend on the processor.
    assert [line for line in shown.splitlines() if line not in printed and "rounding explains" not in line] == []


@pytest.mark.parametrize(
    ("words", "module", "cause", "evidence"),
    [
        ("no-eval", "features.1", "module-mode", "evaluation mode in A"),
        ("bgr", None, "data-content", "dimension 1 reversed"),
        ("script unscaled", None, "data-content", "times 255"),
    ],
)
def test_a_mistake_is_named(port, words, module, cause, evidence):
    report = equivalent(python(MODEL, "infer"), f"{port} infer {words}", status=1)
    assert report["causes"][0]["id"] == cause
    assert evidence in " ".join(report["causes"][0]["evidence"])
    assert report["first"]["module"] == module if module else report["first"]["channel"] == "batch"


def test_the_port_may_be_given_first(port):
    report = equivalent(f"{port} infer layout", python(MODEL, "infer"), status=1)
    assert "channels-last" in " ".join(report["causes"][0]["evidence"])
    assert "here it is B" in report["notes"][0]


@pytest.mark.parametrize(
    ("momentum", "words", "verdict"),
    [
        (0.5, "given", "close"),
        (0, "by-hand set-data", "close"),
        (0, "own-class", "close"),
        (0, "own-class given", "close"),
        (0.5, "by-hand", "diverged"),
    ],
)
def test_a_port_may_update_by_hand_or_have_a_recorder(momentum, words, verdict):
    program = Path(os.environ["REPRO_BUILD"], "fixtures/fixture_train")
    if not program.is_file():
        pytest.skip("LibTorch was not found, so the port was not built")
    original = python(SOURCE / "fixtures/python/one_layer.py", str(momentum))
    report = equivalent(original, f"{program} recorder-or-none {words}", status=int(verdict != "close"))
    assert report["verdict"] == verdict
    if verdict == "close":
        assert report["steps_compared"] == 3
    else:
        assert (report["first"]["step"], report["first"]["channel"]) == (2, "weight")


@COMPILES
def test_a_compiled_package_is_judged_from_cpp(port):
    run(sys.executable, MODEL, "export", "package")
    report = equivalent(python(MODEL, "infer"), f"{port} infer package", status=0)
    assert ("", "output") in {(it["module"], it["name"]) for it in report["lock_step"]["places"]}
    report = equivalent(python(MODEL, "infer"), f"{port} infer package bgr", status=1)
    assert "dimension 1 reversed" in " ".join(report["causes"][0]["evidence"])


def test_a_port_is_given_the_draws_and_has_its_loss_and_its_saves_judged():
    report = equivalent(python(SOURCE / "fixtures/python/ported.py"), libtorch_fixture("port"), status=0)
    assert {"loss", "saved", "input.1.0"} <= {it["name"] for it in report["lock_step"]["places"]}


@pytest.mark.parametrize(
    ("mistake", "step", "words"),
    [
        ("drop-state", 2, "another hidden state"),
        ("wider", 1, "just before it calls `head`"),
        ("offset", 1, "the losses have other values"),
        ("softmax", 3, "something else is saved"),
    ],
)
def test_a_mistake_beside_the_layers_is_found(mistake, step, words):
    original = python(SOURCE / "fixtures/python/ported.py")
    report = equivalent(original, f"{libtorch_fixture('port')} {mistake}", status=1)
    assert report["first"]["step"] == step
    assert words in str(report["causes"][0])


def test_two_ports_are_refused(port):
    assert "one must be Python" in equivalent(f"{port} infer", f"{port} infer", status=2)["reasons"][0]["message"]
