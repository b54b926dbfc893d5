"""Models that change, come late and die while they are recorded."""

import gc
import pickle
import weakref

import pytest
import torch
from support import entries, outcome
from tiny import start, train
from torch import nn
from torch.nn.utils import parametrize, prune

import repro_audit
from repro_audit import Recorder


def test_a_forward_that_only_finds_shapes_and_a_pickled_checkpoint_raise_no_false_alarm():
    def fresh():
        torch.manual_seed(0)
        features = nn.Linear(4, 4)
        model = nn.Sequential(features, nn.Linear(features(torch.zeros(1, 4)).shape[1], 1))
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 9)

    with Recorder("whole.h5"):
        parts = fresh()
        train(*parts[:2], 2)
        saved = pickle.dumps(parts), torch.get_rng_state()
        train(*parts[:2], 2)
    with Recorder("resumed.h5"):
        nn.Linear(4, 4)(torch.zeros(4))
        parts = pickle.loads(saved[0])
        torch.set_rng_state(saved[1])
        train(*parts[:2], 2)
    assert list(entries("whole.h5", 0, "weight")) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert outcome("whole.h5", "resumed.h5") == "identical"


def test_when_the_collector_frees_a_model_decides_nothing():
    for log in ("early.h5", "late.h5"):
        with Recorder(log):
            first = start()
            train(*first, 2)
            if log == "early.h5":
                del first
                gc.collect()
            train(*start(), 2)
    assert outcome("early.h5", "late.h5") == "identical"


@pytest.mark.parametrize("tied", [False, True])
def test_a_model_that_outlives_its_wrapper_is_followed_to_the_end_and_the_rest_let_go(tied):
    for log, factor, collected in (("a.h5", 2, True), ("late.h5", 2, False), ("b.h5", 3, True)):
        with Recorder(log):
            model, _ = start()
            wrapper = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), model)
            if tied:
                wrapper[1].weight = model[0].weight
            train(wrapper, torch.optim.SGD(wrapper.parameters()), 2)
            dropped = weakref.ref(wrapper[0].weight)
            if collected:
                del wrapper
                gc.collect()
                assert dropped() is None
            model[0].weight.data *= factor
    assert outcome("a.h5", "late.h5") == "identical"
    assert outcome("a.h5", "b.h5") == f"end weight {'1.weight' if tied else '2.0.weight'}"


@pytest.mark.parametrize(
    ("move", "name"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "0.weight_orig"),
        (
            lambda layer: parametrize.register_parametrization(layer, "weight", nn.Tanh()),
            "0.parametrizations.weight.original",
        ),
    ],
)
def test_a_parameter_that_is_moved_in_mid_run_is_recorded_under_its_new_name(move, name):
    model, optimizer = start()
    with Recorder("a.h5"):
        train(model, optimizer, 1)
        move(model[0])
        train(model, optimizer, 1)
    assert name in entries("a.h5", 2, "weight")
    assert entries("a.h5", 2, "gradient").keys() == entries("a.h5", 2, "weight").keys()


@pytest.mark.parametrize("part", ["model", "layer", "lazy"])
def test_other_first_values_are_the_cause_also_where_step_0_lacks_them(part):
    class Lazy(nn.LazyLinear):
        def reset_parameters(self):
            if not self.has_uninitialized_params():
                nn.init.constant_(self.weight, value)

    for log, value in (("a.h5", 1), ("b.h5", 2)):
        with Recorder(log):
            model, optimizer = start()
            if part == "lazy":
                model[1] = Lazy(1, bias=False)
            else:
                train(model, optimizer, 2)
                model = start()[0] if part == "model" else model
                model[1] = nn.Linear(4, 1)
                nn.init.constant_(model[1].weight, value)
            train(model, torch.optim.Adam(model.parameters()), 2)
    report = repro_audit.diff("a.h5", "b.h5")
    assert (report.causes[0].id, report.causes[0].confidence) == ("initial-state", "likely")
    assert "1.weight` differs" in report.causes[0].evidence[0]
    assert report.warnings == []


@pytest.mark.parametrize("change", ["replace", "append", "prune"])
def test_what_is_done_to_a_model_between_its_last_update_and_its_death_counts(change):
    for log, value in (("a.h5", 1), ("b.h5", 2)):
        with Recorder(log):
            model, optimizer = start()
            train(model, optimizer, 1)
            if change == "prune":
                prune.identity(model[1], "weight").weight_orig.data.fill_(value)
            else:
                model.add_module("1" if change == "replace" else "2", nn.Linear(4, 1))
                model[-1].weight.data.fill_(value)
            del model
            gc.collect()
    name = {"replace": "1.weight", "append": "2.weight", "prune": "1.weight_orig"}[change]
    assert outcome("a.h5", "b.h5") == f"end weight {name}"


@pytest.mark.parametrize("change", ["freeze", "prune"])
def test_a_run_that_resumes_after_its_model_has_changed_is_identical(change):
    def second_phase(model):
        if change == "prune":
            prune.l1_unstructured(model[0], "weight", 0.5)
        else:
            model[0].requires_grad_(False)
        return torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad])

    with Recorder("whole.h5"):
        model, optimizer = start()
        train(model, optimizer, 2)
        train(model, optimizer := second_phase(model), 2)
        saved = pickle.dumps(model.state_dict()), torch.get_rng_state()
        train(model, optimizer, 2)
    with Recorder("resumed.h5"):
        model, _ = start()
        optimizer = second_phase(model)
        model.load_state_dict(pickle.loads(saved[0]))
        torch.set_rng_state(saved[1])
        train(model, optimizer, 2)
    assert outcome("whole.h5", "resumed.h5") == "identical"


def test_heads_on_a_shared_backbone_are_let_go():
    backbone = nn.Linear(4, 4).requires_grad_(False)
    with Recorder("a.h5"):
        for _ in range(4):
            model = nn.Sequential(backbone, nn.Linear(4, 1))
            train(model, torch.optim.SGD(model[1].parameters()), 1)
        assert len(repro_audit._core.process.current().adapter.models.all) == 2


def test_bare_tensors_are_let_go_and_their_final_state_counts():
    with Recorder("a.h5"):
        tensors = []
        for _ in range(4):
            point = torch.ones(2, requires_grad=True)
            optimizer = torch.optim.SGD([point])
            point.sum().backward()
            optimizer.step()
            tensors.append(weakref.ref(point))
        assert tensors[1]() is None
    assert list(entries("a.h5", 3, "weight")) == ["parameter2"]
    assert len(entries("a.h5", 5, "weight")) == 4
