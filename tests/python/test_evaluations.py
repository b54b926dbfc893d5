"""What a run evaluates and saves, also where it never trains."""

import copy
import gc
import io
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from knobs import X, blend, compared, place
from support import SCRIPTS, entries, ids, shown
from tiny import start, train
from torch import nn
from torch.distributed import checkpoint
from torch.nn import functional

import repro_audit
from repro_audit import Recorder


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
        (lambda model, knob: (model(X) - knob).square().mean().item(), False, "main", None),
        (lambda model, knob: float((model(X) - knob).square().mean()), True, "main", None),
        (lambda model, knob: nn.MSELoss()(model(X), X[:, :1] * knob), False, "input.1", "MSELoss"),
        pytest.param(
            lambda model, knob: torch.jit.freeze(torch.jit.trace(model, X))(X * knob),
            False,
            "input.0",
            None,
            marks=SCRIPTS,
        ),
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
        pytest.param(scripted, "saved.kept", marks=SCRIPTS),
    ],
)
def test_what_is_saved_is_compared_by_its_place(save, entry):
    assert place(afterwards(lambda model, knob: save(X * knob))) == f"end output {entry}"


def test_every_number_that_an_evaluation_takes_counts():
    def scores(model, knob):
        output = model(X)
        for threshold in range(20):
            (output.sum() + (knob if threshold == 19 else 0)).item()

    assert place(afterwards(scores)) == "end output scores"


@pytest.mark.parametrize(
    "predictions",
    [
        lambda knob: (torch.arange(5056) % 3 < knob).byte(),
        lambda knob: (torch.arange(16) > 12 + knob).byte(),
        lambda knob: np.arange(624, dtype=np.uint32) * int(knob),
    ],
)
def test_saved_results_that_are_shaped_like_a_generators_state_count(predictions):
    program = afterwards(lambda model, knob: torch.save({"rng": predictions(knob)}, "a.pt"))
    assert compared(program, 1, 2).first.name == "saved.rng"


@pytest.mark.parametrize(
    "state",
    [
        lambda seed: torch.Generator().manual_seed(seed).get_state(),
        lambda seed: np.random.RandomState(seed).get_state(),
        lambda seed: np.random.MT19937(seed).state,
        lambda seed: (np.random.seed(seed), np.random.get_state()[1].copy()),
    ],
)
def test_the_saved_state_of_a_generator_that_changed_nothing_is_a_warning(state):
    report = compared(afterwards(lambda model, seed: torch.save({"kept": state(seed)}, "a.pt")), 1, 2)
    assert report.identical and "idle-condition" in ids(report.warnings), report


def test_a_large_output_that_was_taken_for_training_is_listed_as_left_out():
    def program(_):
        model, optimizer = start()
        train(model, optimizer, 1)
        model(X.repeat(300_000 // len(X), 1))

    report = compared(program, 0, 0)
    assert report.identical and "of output, which is past a limit" in report.left_out[0].message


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
