"""What only a GPU can show. With TESTS_DEVICE=rehearsal, some of these run on the CPU, to test the tests."""

import json
import os
import sys

import pytest
import torch
from support import (
    EXAMPLES,
    SOURCE,
    entries,
    equivalent,
    explained,
    outcome,
    python,
    record,
    resume_of,
    run,
    script,
    shown,
    skip_where_alike,
    steps,
)
from tiny import start, train

import repro_audit

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
TRAIN = EXAMPLES / "train.py"
ON_GPU = SOURCE / "fixtures/python/on_gpu.py"
FORMS = SOURCE / "fixtures/python/equivalents.py"

pytestmark = pytest.mark.not_moved("its programs choose their devices")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this needs a GPU, and a torch with CUDA")
rehearsed = pytest.mark.skipif(
    not HAS_GPU and os.environ["TESTS_DEVICE"] != "rehearsal", reason="this needs a GPU, and a torch with CUDA"
)


def report_with(record_property, *logs):
    """The text goes into the kit's results."""
    record_property("report", run("repro-diff", *logs, status=None).stdout)
    return json.loads(run("repro-diff", *logs, "--format", "json", status=1).stdout)


@rehearsed
@pytest.mark.parametrize(
    "words",
    [
        *("plain", "amp", "amp fused", "bfloat16", "fused", "capturable", "streams", "expandable", "offload"),
        *("compiled", "compiled graphs", "ddp", "fsdp", "fsdp offload"),
    ],
)
def test_a_run_is_unchanged_has_the_digests_of_copies_on_the_host_and_shows_a_fault(words):
    program = ON_GPU, *words.split()
    # A first run fills the compiler's caches, whose tuning may choose other kernels each time.
    printed = run(sys.executable, *program).stdout
    recorded = record("a.h5", *program)
    assert (recorded.stdout, recorded.stderr.count("repro:")) == (printed, 0)
    assert list(steps("a.h5").values()) == [6]
    assert "copied to the host" in record("copies.h5", *program, REPRO_CUDA_LIBRARY="none").stderr
    assert outcome("a.h5", "copies.h5") == "identical"
    assert record("fault.h5", *program, "fault").stdout != printed
    assert outcome("a.h5", "fault.h5").startswith("4 batch")


@rehearsed
@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        ("racy", "racy", "nondeterministic-op"),
        ("racy no-deterministic-form", "racy no-deterministic-form", "nondeterministic-op"),
        ("attends", "attends", "nondeterministic-op"),
        ("convolves", "convolves benchmark", "kernel-choice"),
        ("convolves", "convolves tf32", "precision"),
    ],
)
def test_explain_confirms_the_cause(a, b, cause, record_property):
    skip_where_alike(*(run(sys.executable, ON_GPU, *it.split()).stdout for it in (a, b)))
    report = explained(*(python(ON_GPU, *it.split()) for it in dict.fromkeys((a, b))))
    record_property("report", json.dumps({key: report[key] for key in ("first", "causes", "runs")}))
    assert [(it["id"], it["confidence"]) for it in report["causes"]] == [(cause, "confirmed")]


@rehearsed
def test_the_resume_of_a_racy_run_lacks_the_devices_generator():
    whole = python(ON_GPU, "racy", "saves")
    report = resume_of(whole, whole + " resume")
    assert [(it["path"], it["confirmed"]) for it in report["missing_state"]] == [(f"torch.{DEVICE}", True)]
    assert "A does not repeat itself" in report["notes"][0]


@rehearsed
def test_equal_runs_have_equal_traces_through_attention_an_lstm_and_a_late_copy():
    program = script(f"""
        import torch
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        model = torch.nn.LSTM(32, 32).to("{DEVICE}")
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            heads = model(torch.randn(16, 8, 32, device="{DEVICE}"))[0][None]
            attend = torch.nn.functional.scaled_dot_product_attention
            attended = [attend(it, it, it) for it in (heads, heads.bfloat16())]
            sum(it.sum() for it in attended).backward()
            torch.randn(1 << 22, device="{DEVICE}").to("cpu", non_blocking=True)
            optimizer.step()
    """)
    for log, filling in (("a.h5", "1"), ("b.h5", "2")):
        record(log, program, options=["--ops", "0:"], MALLOC_PERTURB_=filling, CUBLAS_WORKSPACE_CONFIG=":4096:8")
    report = repro_audit.diff("a.h5", "b.h5")
    assert report.identical, report
    assert report.data["streams"][0]["operators_compared"] > 30


@rehearsed
def test_other_threads_go_on_while_the_recorder_waits_for_the_gpu():
    program = script(f"""
        import threading, time, torch
        model, x = torch.nn.Linear(4, 1).to("{DEVICE}"), torch.ones(2, 4, device="{DEVICE}")
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        ticks = []
        def tick():
            while True:
                time.sleep(0.01)
                ticks.append(1)
        threading.Thread(target=tick, daemon=True).start()
        for step in range(5):
            if step == 3:
                ticks.clear()
                torch.cuda._sleep(4_000_000_000) if x.is_cuda else time.sleep(1)
            model(x).sum().backward()
            optimizer.step()
        print(len(ticks) > 20)
    """)
    assert record("a.h5", program).stdout == "True\n"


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
    assert shown("a.h5")["streams"][0]["environment"]["cudnn"] == str(torch.backends.cudnn.version())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_libtorch_program_is_recorded_on_the_stream_that_it_uses(on_device, device):
    assert run(on_device, device, "three-times").stderr == ""
    values = entries("a.h5", 0, "metric")
    assert values["host"] == values["device"]
    assert outcome("a.h5", "on-another-stream.h5") == "identical"
    assert outcome("a.h5", "extra-draw.h5") == f"2 rng torch.{device}"


@rehearsed
@pytest.mark.parametrize("words", [[], ["recorder"], ["static"]], ids=str)
def test_a_libtorch_program_has_its_final_state_at_the_exit(on_device, words):
    program = on_device, DEVICE, "until-exit", *words
    assert "repro:" not in run("repro", "record", "-o", "a.h5", "--", *program).stderr
    run("repro", "record", "-o", "copies.h5", "--", *program, REPRO_CUDA_LIBRARY="none")
    run("repro", "record", "-o", "fault.h5", "--", *program, "fault")
    assert (outcome("a.h5", "copies.h5"), outcome("a.h5", "fault.h5")) == ("identical", "end weight weight")


@needs_gpu
def test_the_resume_of_a_libtorch_program_lacks_the_gpus_generator(on_device):
    whole = f"cd {{run_dir}}; {on_device} cuda resumable"
    missing = resume_of(whole, whole + " resume")["missing_state"]
    assert [(it["path"], it["confirmed"]) for it in missing] == [("torch.cuda", True)]


@needs_gpu
@pytest.mark.parametrize(("dropout", "cause", "rounding"), [("0", "device", "yes"), ("0.1", "device-rng", "no")])
def test_the_cpu_against_the_gpu(dropout, cause, rounding, record_property):
    for device in ("cpu", "cuda"):
        record(f"{device}.h5", TRAIN, "--device", device, "--dropout", dropout)
    report = report_with(record_property, "cpu.h5", "cuda.h5")
    assert (report["causes"][0]["id"], report["rounding"]["answer"]) == (cause, rounding)


@needs_gpu
def test_the_cpu_against_the_gpu_with_a_fault(record_property):
    record("cpu.h5", FORMS, "mlp", "built-on-cpu")
    record("cuda.h5", FORMS, "mlp", "built-on-cpu", "gpu", "forward=0.1")
    assert report_with(record_property, "cpu.h5", "cuda.h5")["rounding"]["answer"] == "no"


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


@rehearsed
@pytest.mark.parametrize(
    ("both", "on_gpu", "fault"),
    [
        ("mlp dropout noise", "noise=named", "forward=1e-4"),
        ("cnn dropout", "", "forward=1e-4"),
        ("lstm", "", "forward=1e-4"),
        ("transformer dropout", "high", "forward=1e-4"),
        ("mlp", "scaler rewritten", "forward=1e-4"),
        ("transformer", "bfloat16", "forward=0.3"),
    ],
)
@pytest.mark.parametrize("gpu_leads", [False, True])
def test_a_gpu_is_equivalent_to_the_cpu_unless_it_has_a_fault(both, on_gpu, fault, gpu_leads, record_property):
    cpu = python(FORMS, *both.split())
    gpu = f"{cpu} {on_gpu} {'gpu' * HAS_GPU}"
    a, b = (gpu, cpu) if gpu_leads else (cpu, gpu)
    record_property("report", run("repro", "check", "--equivalent", b, "--", "sh", "-c", a).stdout)
    assert equivalent(a, f"{b} {fault}", status=1)["first"]["module"] == "units.1"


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
