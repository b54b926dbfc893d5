"""All that a run keeps, evaluates and saves, and what changes none of that. Each program runs twice, with two knobs."""

import copy
import gc
import io
import time
import types
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import entries, ids, outcome, shown, steps
from tiny import start, train
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn import functional

import repro_audit
from repro_audit import Recorder

X = torch.arange(32.0).reshape(8, 4) / 32


def compared(program, *knobs):
    for log, knob in zip(("a.h5", "b.h5"), knobs):
        with Recorder(log, force=True):
            program(knob)
    return repro_audit.diff("a.h5", "b.h5")


def place(program):
    """Where the knob first shows. With the same knob, the runs must be identical."""
    assert compared(program, 0.5, 0.5).identical
    compared(program, 0.5, 0.25)
    return outcome("a.h5", "b.h5")


def blend(means, model, share):
    for mean, weight in zip(means, model.parameters()):
        mean.data.lerp_(weight.data, share)


# Other models.


@pytest.mark.parametrize(("after", "expected"), [(2, "3"), (4, "end")])
def test_an_average_is_compared_under_the_programs_name(after, expected):
    def program(knob):
        model, optimizer = start()
        trainer = types.SimpleNamespace(average=copy.deepcopy(model))
        for step in range(1, 5):
            train(model, optimizer, 1)
            blend(trainer.average.parameters(), model, knob if step == after else 0.5)

    assert place(program) == f"{expected} weight trainer.average/0.weight"


def test_an_average_in_a_list_is_compared_once_it_changes():
    def program(knob):
        model, optimizer = start()
        shadow = [weight.detach().clone() for weight in model.parameters()]
        for _ in range(3):
            train(model, optimizer, 1)
            blend(shadow, model, knob)

    assert place(program) == "2 weight shadow/0"


def test_a_change_that_no_probe_sees_is_found_at_the_end():
    def program(knob):
        model, optimizer = start()
        table = nn.Embedding(1000, 64)
        train(model, optimizer, 1)
        table.weight.data[1, 1] = knob
        train(model, optimizer, 1)

    assert place(program) == "end weight table/weight"


def test_an_untouched_teacher_is_recorded_once():
    def program(_):
        model, optimizer = start()
        teacher = copy.deepcopy(model)
        train(model, optimizer, 3)
        return teacher

    compared(program, 0, 0)
    assert ["teacher/0.weight" in entries("a.h5", step, "weight") for step in (1, 2, 3)] == [True, False, False]


def test_a_model_under_another_name_pairs_and_one_that_only_one_run_changes_is_a_difference():
    def program(knob):
        model, optimizer = start()
        kept = {knob: copy.deepcopy(model)} if knob else {}
        for _ in range(3):
            train(model, optimizer, 1)
            for average in kept.values():
                blend(average.parameters(), model, 0.5)

    assert compared(program, "ema", "average").identical
    assert compared(program, "ema", "").first.kind == "only-in-a"


class Calibrated(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature, self.made_at, self.center = 1.0, time.time(), torch.zeros(4)

    def get_extra_state(self):
        raise AssertionError(self.temperature)


@pytest.mark.parametrize(("name", "entry"), [("temperature", "2._extra_state"), ("center", "2.center")])
def test_extra_state_and_attributes_are_compared_without_running_the_programs_code(name, entry):
    def program(knob):
        model, optimizer = start()
        model.append(Calibrated())
        model[2].forward = lambda x: x
        for _ in range(3):
            train(model, optimizer, 1)
            setattr(model[2], name, getattr(model[2], name) + knob)

    assert place(program) == f"2 buffer {entry}"


def with_target(knob):
    """A target within the model follows each update, and a count is kept in a buffer."""
    torch.manual_seed(0)
    policy = nn.ModuleDict({"online": nn.Linear(4, 1), "target": nn.Linear(4, 1).requires_grad_(False)})
    policy.register_buffer("count", torch.zeros(2))
    policy.forward = lambda x: policy.online(functional.dropout(x)) - policy.target(x)
    average = copy.deepcopy(policy.online)
    optimizer = torch.optim.SGD(policy.online.parameters(), 0.1)
    if knob:
        saved = torch.load("checkpoint.pt")
        policy.load_state_dict(saved["policy"])
        average.load_state_dict(saved["average"] if knob != "lose-average" else policy.online.state_dict())
        torch.set_rng_state(saved["generator"] if knob != "lose-generator" else torch.get_rng_state())
    for step in range(3 if knob else 1, 5):
        optimizer.zero_grad()
        policy(X).square().sum().backward()
        optimizer.step()
        blend(policy.target.parameters(), policy.online, 0.5)
        blend(average.parameters(), policy.online, 0.5)
        policy.count += 1
        if step == 2:
            parts = {"policy": policy.state_dict(), "average": average.state_dict(), "generator": torch.get_rng_state()}
            torch.save(parts, "checkpoint.pt")


def test_state_that_moves_after_the_update_is_not_blamed_on_a_resume():
    report = compared(with_target, "", "resume")
    assert (report.verdict, report.steps_compared, report.warnings) == ("identical", 2, [])
    for lost, cause in (("lose-generator", "rng-not-restored"), ("lose-average", "side-model-not-restored")):
        report = compared(with_target, "", lost)
        assert (report.first.step, report.causes[0].id) == (3, cause)


# Evaluations and saves.


class Labeller(nn.Module):
    def __init__(self, model, scale):
        super().__init__()
        self.model, self.scale = model, scale

    def forward(self, x):
        return (self.model(x) * self.scale).tolist()


def afterwards(finish, gradients=False):
    def program(knob):
        model, optimizer = start()
        train(model, optimizer, 2)
        with torch.set_grad_enabled(gradients):
            finish(model.eval(), knob)

    return program


def functional_gradient(model, knob):
    torch.func.grad(lambda x: model(x).sum() * knob)(X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("finish", "gradients", "entry", "module"),
    [
        (lambda model, knob: model(X * knob), False, "input.0", "model"),
        (lambda model, knob: Labeller(model, knob)(X), False, "output.values", "Labeller"),
        (lambda model, knob: functional.huber_loss(model(X), X[:, :1], delta=knob / 9), False, "output", "huber_loss"),
        (lambda model, knob: functional.huber_loss(model(X), X[:, :1], delta=knob / 9), True, "loss", "model"),
        (lambda model, knob: (model(X) - knob).square().mean().item(), False, "value", "model"),
        (lambda model, knob: float((model(X) - knob).square().mean()), True, "loss", "model"),
        (lambda model, knob: nn.MSELoss()(model(X), X[:, :1] * knob), False, "input.1", "MSELoss"),
        (lambda model, knob: torch.jit.freeze(torch.jit.trace(model, X))(X * knob), False, "input.0", None),
        (lambda model, knob: torch.compile(lambda x: model(x) * knob, backend="eager")(X), False, "output", None),
        (lambda model, knob: torch.compile(lambda x: model(x) * knob, backend="eager")(X), True, "output", None),
        (functional_gradient, True, "output.0", "torch.func.grad"),
    ],
)
def test_an_evaluation_counts_and_names_its_module(finish, gradients, entry, module):
    assert place(afterwards(finish, gradients)) == f"end output {entry}"
    first = repro_audit.diff("a.h5", "b.h5").first
    assert module is None or f"{entry} in the 1st evaluation of `{module}`" in first.description


class Holder:
    def __init__(self, tensor):
        self.parts = [{"deep": tensor}]


def scripted(tensor):
    module = nn.Linear(1, 1)
    module.register_buffer("kept", tensor)
    torch.jit.save(torch.jit.script(module), io.BytesIO())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "entry"),
    [
        (lambda it: torch.save(it, f"{time.time()}.pt"), "saved"),
        (lambda it: torch.save({"when": time.time(), "own": Holder(it)}, "a.pt"), "saved.own.parts.0.deep"),
        (lambda it: torch.save({f"/runs/{time.time()}.pt": it}, "a.pt"), "saved.0"),
        (lambda it: np.save("a.npy", it.tolist()), "saved"),
        (lambda it: np.savez("a.npz", np.ones(2), late=it.numpy()), "saved.late"),
        (lambda it: safetensors.torch.save_file({"w": it}, "a.safetensors"), "saved.w"),
        (lambda it: checkpoint.save({"w": it}, checkpoint_id="folder"), "saved.w"),
        (lambda it: checkpoint.async_save({"w": it}, checkpoint_id="folder").result(), "saved.w"),
        (scripted, "saved.kept"),
    ],
)
def test_what_is_saved_is_compared_by_its_place(save, entry):
    assert place(afterwards(lambda model, knob: save(X * knob))) == f"end output {entry}"


@pytest.mark.parametrize("gradients", [False, True])
def test_what_a_timer_evaluates_and_saves_is_left_out(gradients):
    def program(period):
        model, optimizer = start()
        average = copy.deepcopy(model)
        for step in range(1, 7):
            train(model, optimizer, 1)
            for _ in range(period if step % period == 0 else 0):
                with torch.set_grad_enabled(gradients):
                    average.eval()(X), model.eval()(X), model.train()
                torch.save(model.state_dict(), "a.pt")
            blend(average.parameters(), model, 0.5)

    report = compared(program, 2, 3)
    assert report.identical and "one-sided" in ids(report.left_out), report


def test_what_a_timers_evaluation_leaves_behind_is_no_difference():
    def program(period):
        model, optimizer = start()
        model[0].register_forward_hook(lambda layer, _, output: setattr(layer, "last", output.detach()))
        for step in range(1, 9):
            train(model, optimizer, 1)
            if step % period == 0:
                snapshot = copy.deepcopy(model)
                with torch.no_grad():
                    snapshot(X), model(X)

    assert compared(program, 2, 3).identical


def test_a_timer_does_not_hide_an_attribute_that_drifts():
    def program(period):
        model, optimizer = start()
        model.center = torch.zeros(2)
        for step in range(1, 7):
            train(model, optimizer, 1)
            model.center += period if step >= 2 else 0
            if step % period == 0:
                with torch.no_grad():
                    model(X)

    assert compared(program, 2, 3).first.name == "center"


def test_a_save_within_a_compiled_function_counts():
    def save(model, knob):
        torch.compile(lambda x: torch.save(x * knob, "a.pt"), backend="eager")(X)

    assert place(afterwards(save)) == "end output saved"


def test_a_best_copy_of_another_step_is_a_difference():
    def program(best_step):
        model, optimizer = start()
        for step in range(1, 6):
            train(model, optimizer, 1)
            if step == best_step:
                best = copy.deepcopy(model)
        return best

    assert compared(program, 2, 3).first.name == "best/0.weight"


def test_a_teacher_is_blamed_before_its_outputs():
    def program(knob):
        model, optimizer = start()
        teacher = copy.deepcopy(model)
        teacher[1].bias.data += knob
        with torch.no_grad():
            wanted = teacher(X)
        functional.mse_loss(model(X), wanted).backward()
        optimizer.step()

    assert place(program) == "1 weight teacher/1.bias"


def test_a_tolerance_covers_averages_evaluations_and_saves():
    def program(knob):
        model, _ = start()
        optimizer, average = torch.optim.SGD(model.parameters(), 0.01), copy.deepcopy(model)
        for _ in range(3):
            model(X * knob[0]).square().mean().backward()
            optimizer.step()
            blend(average.parameters(), model, knob[1])
            with torch.no_grad():
                torch.save(average(X.repeat(4, 1)), "a.pt")

    for knob, verdict in (((1 + 1e-6, 0.5), "close"), ((1 + 1e-6, 0.25), "diverged")):
        compared(program, (1, 0.5), knob)
        assert repro_audit.diff("a.h5", "b.h5", tolerance=1e-4).verdict == verdict


def test_no_input_attribute_or_saved_value_is_stored():
    def program(_):
        model, optimizer = start()
        model.patient = torch.tensor(7654321)
        model.forward = lambda x, *about: nn.Sequential.forward(model, x)
        train(model, optimizer, 1)
        with torch.no_grad():
            model(X, torch.tensor(7654321.0), 7654321, "Jane Doe")
        torch.save({"id": torch.tensor(7654321), "age": 7654321, "name": "Jane Doe", "jane@example.org": X}, "a.pt")

    compared(program, 0, 0)
    said = str([shown("a.h5", "--step", step) for step in (1, 2)])
    assert "patient" in said and "7654321" not in said and "jane" not in said.lower()
    assert b"ane" not in Path("a.h5").read_bytes()


def test_another_model_is_not_kept_alive():
    with Recorder("a.h5"):
        model, optimizer = start()
        plain, cyclic = copy.deepcopy(model), copy.deepcopy(model)
        cyclic.owners = [cyclic]
        train(model, optimizer, 1)
        weights = weakref.ref(plain[0].weight), weakref.ref(cyclic[0].weight)
        del plain, cyclic
        assert weights[0]() is None
        gc.collect()
        assert weights[1]() is None


class Decoder(nn.Linear):
    def forward(self, token, cache):
        token = super().forward(token)
        return token, [torch.cat([old, token], 1) for old in cache]


def test_a_cache_is_not_hashed_again_at_each_token():
    def program(knob):
        torch.manual_seed(0)
        model, token, cache = Decoder(4, 4), X[None, :1], [X[None] for _ in range(6)]
        with torch.no_grad():
            for number in range(10):
                token, cache = model(token * (knob if number == 7 else 1), cache)

    assert place(program) == "0 output input.0"
    assert "8th evaluation of `model`" in repro_audit.diff("a.h5", "b.h5").first.description
    assert len(entries("a.h5", 0, "output")) == 2 * 10 + 2 * 6


def test_an_unseeded_sample_of_a_program_that_never_trains_has_its_cause():
    def program(_):
        model, _ = start()
        torch.seed()
        with torch.no_grad():
            model(torch.randn(4))

    assert compared(program, 0, 0).causes[0].id == "seed"


def test_a_change_after_the_last_call_of_a_program_that_never_trains_counts():
    def program(knob):
        model, _ = start()
        with torch.no_grad():
            model(X)
            model[0].bias += knob

    assert place(program) == "0 weight model/0.bias"


def test_in_a_program_that_never_trains_one_more_call_is_a_difference_unless_it_repeats_one():
    def program(inputs):
        model, _ = start()
        for scale in inputs:
            model(X * scale)

    assert compared(program, [1, 2], [1, 1, 1, 2]).identical
    assert compared(program, [1, 2], [1, 2, 3]).first.kind == "only-in-b"


# Updates.


def by_hand(knob):
    model, _ = start()
    for step in range(1, 5):
        model.zero_grad()
        for _ in range(2):
            model(X).square().sum().backward()
        for weight in model.parameters():
            weight.data -= (knob if step == 3 else 0.5) * weight.grad / 99


def bare_tensor(knob):
    point = torch.ones(2, requires_grad=True)
    for step in range(1, 5):
        point.data -= (knob if step == 3 else 0.5) * torch.autograd.grad(point.square().sum(), point)[0] / 9


def within_backward(knob):
    model, _ = start()
    optimizers = {weight: torch.optim.Adam([weight]) for weight in model.parameters()}
    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(lambda it: optimizers[it].step() or optimizers[it].zero_grad())
    for step in range(1, 5):
        optimizers[model[0].weight].param_groups[0]["lr"] = knob if step == 3 else 0.5
        model(X).square().sum().backward()


def after_training(knob):
    model, optimizer = start()
    train(model, optimizer, 2)
    with torch.no_grad():
        scores = model(X)
    temperature = torch.ones(1, requires_grad=True)
    for step in (3, 4):
        (scores / temperature).square().sum().backward()
        temperature.data -= (knob if step == 3 else 0.5) * temperature.grad / 99


@pytest.mark.parametrize(
    ("program", "entry"),
    [(by_hand, "0.weight"), (bare_tensor, "parameter0"), (within_backward, "0.weight"), (after_training, "fitted/0")],
)
def test_any_update_is_a_step(program, entry):
    assert place(program) == f"3 weight {entry}"
    assert steps("a.h5") == {"main": 4}


def test_an_adversarial_input_or_perturbation_is_no_step():
    with Recorder("a.h5"):
        model, optimizer = start()
        for _ in range(3):
            noise = torch.zeros_like(X, requires_grad=True)
            for _ in range(2):
                noise.data += torch.autograd.grad(model(X + noise).sum(), noise)[0].sign()
            model(X).sum().backward()
            model[0].weight.data += 1
            model(X + noise).sum().backward()
            model[0].weight.data -= 1
            optimizer.step()
    assert steps("a.h5") == {"main": 3}


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_resumes_without_a_false_alarm():
    def program(resumes):
        model, optimizer = start()
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
        if resumes:
            checkpoint.load(state, checkpoint_id="folder")
            set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        for step in range(3 if resumes else 1, 5):
            torch.manual_seed(step)
            train(model, optimizer, 1)
            if step == 2:
                checkpoint.save(dict(zip(state, get_state_dict(model, optimizer))), checkpoint_id="folder")

    report = compared(program, False, True)
    assert (report.verdict, report.steps_compared) == ("identical", 2)


# What changes no result.


def test_conditions_that_change_no_result_are_warnings():
    def program(knob):
        model, _ = start()
        model.forward = lambda x, about: nn.Sequential.forward(model, x)
        model.register_buffer("cache", torch.arange(knob), persistent=False)
        weights = list(model.parameters())[:: 1 if knob == 2 else -1]
        optimizer = torch.optim.Adam([{"params": weights, "name": f"run-{knob}"}])
        torch.seed()
        for _ in range(2):
            torch.rand(1)
            model(X, {"path": f"/data/{knob}", "at": time.time()}).sum().backward()
            optimizer.step()
        torch.save([optimizer.state_dict(), torch.get_rng_state(), np.random.RandomState().get_state()], "a.pt")

    report = compared(program, 2, 3)
    assert report.identical and "idle-condition" in ids(report.warnings), report


def test_scratch_space_counts_only_where_it_stays_different():
    def program(knob):
        model, optimizer = start()
        for step in range(3):
            model.scratch = torch.full((2,), knob[step])
            train(model, optimizer, 1)

    assert compared(program, (1, 2, 3), (1, 5, 3)).identical
    assert compared(program, (1, 2, 3), (1, 5, 5)).first.step == 2


# Settings.


@pytest.mark.parametrize("has_parts", [True, False])
def test_autocast_within_a_forward_is_seen(has_parts):
    def program(is_on):
        model, optimizer = start()
        model = model if has_parts else model[0]
        model.forward = torch.autocast("cpu", enabled=is_on)(model.forward)
        train(model, optimizer, 2)

    report = compared(program, False, True)
    assert (report.first.name, report.causes[0].id) == ("autocast", "precision")


@pytest.mark.filterwarnings("ignore")
def test_kernel_switches_and_each_backends_precision_are_recorded(request):
    def set_precisions(convolution, matmul):
        torch.backends.mkldnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision = convolution, matmul

    request.addfinalizer(lambda: set_precisions("none", "none"))

    def program(is_other):
        model, optimizer = start()
        set_precisions(*(("bf16", "tf32") if is_other else ("ieee", "ieee")))
        backends = nn.attention.SDPBackend
        with nn.attention.sdpa_kernel(backends.MATH if is_other else [backends.MATH, backends.FLASH_ATTENTION]):
            train(model, optimizer, 1)

    rows = compared(program, False, True).data["environment"]
    assert {row["key"]: (row["a"], row["b"]) for row in rows} == {
        "attention": ("flash, math", "math"),
        "onednn_precision": ("ieee", "bf16"),
    }
