"""Any update is a step, and nothing else is."""

import pytest
import torch
from knobs import X, compared, place
from support import steps
from tiny import start, train
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from repro_audit import Recorder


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
