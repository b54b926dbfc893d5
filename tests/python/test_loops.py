"""Recording an unmodified loop changes no bit, raises no warning, and finds what there is to find."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import COMPILES, HAS_SCRIPT, LOOPS, entries, outcome, record, run, script, steps

import repro_audit

WEIGHTS = ["body.weight", "body.bias", "norm.weight", "norm.bias", "head.weight", "head.bias"]
EAGER = (
    """plain accumulation checkpointing autocast several_optimizers fused closure subclass scaler fused_scaler lazy
    workers transformer""".split()
    + ["scripted"] * HAS_SCRIPT
)

# Each loop in a forked child of its own, so that torch is imported once and each is a stream.
EACH_IN_A_CHILD = f"""
    import os, runpy, sys
    loops = runpy.run_path({str(LOOPS)!r})
    import torch._dynamo
    for name in sys.argv[1:]:
        if os.fork() == 0:
            loops["run"](name)
            sys.stdout.flush()
            os._exit(0)
        assert os.wait()[1] == 0
"""


def test_eager_loops_are_unchanged_and_recorded():
    program = script(EACH_IN_A_CHILD)
    plain, recorded = run(sys.executable, program, *EAGER), record("a.h5", program, *EAGER)
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)
    assert list(steps("a.h5").values()) == [5] * len(EAGER)
    record("b.h5", program, *EAGER)
    assert outcome("a.h5", "b.h5") == "identical"

    def seen(loop, step, channel):
        number = EAGER.index(loop) + 1
        return entries("a.h5", step, channel, "--stream", "main" if number == 1 else f"main.{number}")

    for loop in ("plain", "checkpointing", "autocast", "fused", "subclass", "workers", *["scripted"] * HAS_SCRIPT):
        assert list(seen(loop, 2, "batch")) == ["input.0", "input.1"], loop
        assert list(seen(loop, 2, "loss")) == ["loss"], loop
        assert list(seen(loop, 2, "gradient")) == list(seen(loop, 2, "weight")) == WEIGHTS, loop
    assert list(seen("plain", 6, "output")) == ["input.0", "output", "run"]
    assert list(seen("accumulation", 2, "batch")) == ["input.0", "input.1", "input.0#2", "input.1#2"]
    assert seen("autocast", 2, "setting")["autocast"] == f"{os.environ.get('TESTS_MOVE_TO', 'cpu')} bfloat16"
    assert list(seen("several_optimizers", 2, "gradient")) == ["model1/weight", "model1/bias"]
    assert list(seen("closure", 2, "loss")) == ["loss", "loss#2"]
    assert seen("fused", 2, "optimizer")["head.bias.step"] == "2"
    for loop in ("scaler", "fused_scaler"):
        assert "scaler.skipped" not in seen(loop, 2, "setting")
        assert seen(loop, 3, "setting")["scaler.skipped"] == "true"
        assert seen(loop, 3, "weight") == seen(loop, 2, "weight")
        assert seen(loop, 4, "setting")["scaler.scale"] == "32768"


@pytest.mark.parametrize("loop", ["compiled", "compiled_in_place", "compiled_step", "compiled_own_optimizer"])
@COMPILES
def test_compiled_loops_are_unchanged_and_recorded(loop, tmp_path_factory):
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "inductor")}
    plain, recorded = run(sys.executable, LOOPS, loop, **cache), record("a.h5", LOOPS, loop, **cache)
    assert recorded.stdout == plain.stdout
    # The compiler's own messages start with the time and the process.
    assert re.sub(r"(?m)^W[\d :.]+", "", recorded.stderr) == re.sub(r"(?m)^W[\d :.]+", "", plain.stderr)
    assert steps("a.h5") == {"main": 5}
    assert list(entries("a.h5", 2, "gradient")) == WEIGHTS
    assert list(entries("a.h5", 2, "batch")) == (
        ["input.0", "input.1"] if loop in ("compiled", "compiled_in_place") else []
    )


@pytest.mark.not_moved("it compares with what was computed on a CPU")
def test_a_python_run_compares_with_its_cpp_port():
    port = Path(os.environ["REPRO_BUILD"], "fixtures/fixture_train")
    if not port.exists():
        pytest.skip("this needs the C++ fixtures, which need LibTorch")
    run("repro", "record", "-o", "cpp.h5", "--", port, "plain")
    record("python.h5", LOOPS, "plain")
    report = repro_audit.diff("cpp.h5", "python.h5")

    # The two Adams round differently, so the runs may part in an update, and nowhere else.
    assert report.first is None or report.first.channel in ("weight", "optimizer"), report
    for step, channel in (
        (0, "weight"),
        (0, "buffer"),
        (1, "rng"),
        (1, "setting"),
        (1, "batch"),
        (1, "loss"),
        (1, "gradient"),
    ):
        assert entries("cpp.h5", step, channel) == entries("python.h5", step, channel) != {}
    assert entries("cpp.h5", 1, "optimizer").keys() == entries("python.h5", 1, "optimizer").keys()
