"""All Python and LibTorch tests that need a GPU. `./dev gpu` runs them with nothing but torch and pytest."""

import json
import os
from pathlib import Path

import pytest
import torch
from support import EXAMPLES, SOURCE, entries, outcome, python, record, run, script, steps
from tiny import start, train

import repro_audit

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="this needs a GPU, and a torch with CUDA")
TRAIN = EXAMPLES / "train.py"


@needs_gpu
def test_tensors_and_generators_on_a_gpu_are_recorded():
    large = torch.randn(3, 1100, 2000).transpose(1, 2)
    with repro_audit.Recorder("a.h5") as recorder, torch.device("cuda"):
        recorder.record("host", large)
        recorder.record("device", large.cuda())
        train(*start(), 2)
    values = entries("a.h5", 0, "metric")
    assert values["host"] == values["device"]
    assert "torch.cuda" in entries("a.h5", 2, "rng")


@pytest.fixture
def on_device():
    """fixtures/on_device.cpp, built for the LibTorch in this Python's torch."""
    if program := os.environ.get("REPRO_ON_DEVICE"):
        return program
    program = Path(os.environ["REPRO_BUILD"], "fixtures/fixture_on_device")
    if not program.exists():
        pytest.skip(f"this needs {program.relative_to(SOURCE)}, which needs LibTorch")
    return program


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_libtorch_program_is_recorded_on_the_stream_that_it_uses(on_device, device):
    assert run(on_device, device).stderr == ""
    values = entries("a.h5", 0, "metric")
    assert values["host"] == values["device"]
    assert outcome("a.h5", "on-another-stream.h5") == "identical"
    assert outcome("a.h5", "extra-draw.h5") == f"2 rng torch.{device}"


@needs_gpu
def test_the_gpus_digests_are_those_of_a_copy_on_the_host():
    arguments = TRAIN, "--device", "cuda"
    imposed = {"REPRO_RECORD_OVERRIDES": "deterministic=on", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    assert "copied to the host" not in record("kernel.h5", *arguments, **imposed).stderr
    assert "copied to the host" in record("copy.h5", *arguments, REPRO_CUDA_LIBRARY="none", **imposed).stderr
    assert repro_audit.diff("kernel.h5", "copy.h5").identical


@needs_gpu
@pytest.mark.parametrize(("dropout", "cause", "rounding"), [("0", "device", "yes"), ("0.1", "device-rng", "no")])
def test_the_cpu_against_the_gpu(dropout, cause, rounding):
    for device in ("cpu", "cuda"):
        record(f"{device}.h5", TRAIN, "--device", device, "--dropout", dropout)
    report = json.loads(run("repro-diff", "cpu.h5", "cuda.h5", "--format", "json", status=1).stdout)
    assert (report["causes"][0]["id"], report["rounding"]["answer"]) == (cause, rounding)


@needs_gpu
@pytest.mark.parametrize("options", [[], ["--ops", "0:"]], ids=["steps", "operators"])
def test_a_gpu_graph_is_captured_unharmed(options):
    program = script("""
        import torch
        model, x = torch.nn.Linear(4, 1).cuda(), torch.ones(2, 4).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        def step():
            model(x).sum().backward()
            optimizer.step()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        graph.replay()
        print(model.weight.isfinite().all().item())
    """)
    done = record("a.h5", program, options=options)
    assert done.stdout == "True\n"
    assert "CUDA graph" in done.stderr


@needs_gpu
@pytest.mark.parametrize("net", ["mlp", "cnn", "transformer"])
def test_a_gpu_is_equivalent_to_the_cpu_though_it_draws_other_numbers(net):
    a = python(SOURCE / "fixtures/python/equivalents.py", net, "dropout")
    for words, status, module in (("gpu", 0, None), ("gpu forward=0.1", 1, "units.1")):
        check = "repro", "check", "--format", "json", "--equivalent", f"{a} {words}", "--", "sh", "-c", a
        report = json.loads(run(*check, status=status).stdout)
        assert (report["first"] or {}).get("module") == module


@needs_gpu
def test_an_inference_graph_is_passed_over_and_reduce_overhead_is_recorded():
    program = script("""
        import torch
        torch.manual_seed(0)
        model, x = torch.nn.Linear(4, 1).cuda(), torch.ones(2, 4).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            model(x)
        torch.cuda.synchronize()
        with torch.no_grad(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(x)
        compiled = torch.compile(model, mode="reduce-overhead")
        for _ in range(5):
            optimizer.zero_grad()
            compiled(x).sum().backward()
            optimizer.step()
            graph.replay()
    """)
    assert "repro:" not in record("a.h5", program).stderr + record("b.h5", program).stderr
    assert (steps("a.h5"), outcome("a.h5", "b.h5")) == ({"main": 5}, "identical")


@needs_gpu
def test_a_loss_scaler_is_read_without_waiting_for_the_gpu():
    program = script("""
        import torch
        model, x = torch.nn.Linear(4, 1).cuda(), torch.ones(2, 4).cuda()
        optimizer, scaler = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler()
        for step in range(4):
            torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
            scaler.scale(model(x).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    """)
    assert "repro:" not in record("a.h5", program).stderr
    assert entries("a.h5", 4, "setting")["scaler.scale"] == "65536"
