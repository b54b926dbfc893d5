"""Two models of one run against each other."""

import copy

import pytest
import torch
from support import ids, outcome, run
from torch import nn

import repro_audit
from repro_audit import Recorder

TWINS = "model0:model1"
BATCHES = torch.randn(4, 8, 4, generator=torch.Generator().manual_seed(1))


def net(dropout=0.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(dropout), nn.Linear(4, 4), nn.Linear(4, 1))
    model[3].bias.requires_grad_(False)
    return model


def adam(*models):
    return torch.optim.Adam([parameter for model in models for parameter in model.parameters()])


def update(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()


def in_turns(meddle):
    pairs = [(model, adam(model)) for model in (net(), net())]
    for step, batch in enumerate(BATCHES, 1):
        meddle(step, pairs[1][0])
        for model, optimizer in pairs:
            update(model, optimizer, batch)


def forwards_first(meddle):
    models = net(), net()
    optimizers = [adam(model) for model in models]
    for step, batch in enumerate(BATCHES, 1):
        meddle(step, models[1])
        for loss in [model(batch).sum() for model in models]:
            loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def with_one_optimizer(meddle):
    a, b = net(), net()
    optimizer = adam(a, b)
    for step, batch in enumerate(BATCHES, 1):
        meddle(step, b)
        optimizer.zero_grad()
        (a(batch).sum() + b(batch).sum()).backward()
        optimizer.step()


def one_after_the_other(meddle):
    for meddles in False, True:
        model = net()
        optimizer = adam(model)
        for step, batch in enumerate(BATCHES, 1):
            if meddles:
                meddle(step, model)
            update(model, optimizer, batch)


LOOPS = [in_turns, forwards_first, with_one_optimizer, one_after_the_other]


def recorded(loop, meddle=lambda step, model: None, **options):
    with Recorder("run.h5", force=True, **options):
        loop(meddle)
    return "run.h5"


@pytest.mark.parametrize("loop", LOOPS)
def test_equal_models_are_identical_and_the_report_says_what_it_left_out(loop):
    report = repro_audit.diff(recorded(loop), models=TWINS)
    assert (report.verdict, report.steps_compared) == ("identical", 4)
    assert {"gradient", "weight", "buffer", "optimizer"} <= set(report.data["channels_compared"])
    assert ("batch" in report.data["channels_compared"]) == (loop in (in_turns, one_after_the_other))
    assert "outside-models" in ids(report.left_out)
    assert ("late-model" in ids(report.left_out)) == (loop is one_after_the_other)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_difference_is_found_at_the_models_own_step_under_its_own_name(loop):
    def meddle(step, model):
        if step == 3:
            model[1].running_var.add_(1)

    assert outcome(recorded(loop, meddle), models=TWINS) == "3 buffer 1.running_var"


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("at", [1, 3])
def test_a_frozen_weight_that_changes_in_one_model_is_a_difference(loop, at):
    def meddle(step, model):
        if step == at:
            model[3].bias.add_(1)

    assert repro_audit.diff(recorded(loop, meddle), models=TWINS).verdict == "diverged"


@pytest.mark.parametrize("name", ["0.weight", "1.running_var", "3.bias"])
def test_a_change_after_a_models_last_step_is_a_difference(name):
    with Recorder("run.h5"):
        pairs = [(model, adam(model)) for model in (net(), net())]
        for model, optimizer in pairs:
            for batch in BATCHES:
                update(model, optimizer, batch)
            if model is pairs[0][0]:
                model.state_dict()[name].add_(1)
    report = repro_audit.diff("run.h5", models=TWINS)
    assert (report.verdict, report.first.name) == ("diverged", name)


def test_a_second_model_counts_from_the_weights_that_it_trains_from():
    with Recorder("run.h5"):
        a, b = net(), net()
        optimizers = adam(a), adam(b)
        start = copy.deepcopy(a.state_dict())
        nn.init.zeros_(b[0].weight)
        for model, optimizer in zip((a, b), optimizers, strict=True):
            model.load_state_dict(start)
            for batch in BATCHES:
                update(model, optimizer, batch)
    assert outcome("run.h5", models=TWINS) == "identical"


def test_a_late_model_with_other_weights_differs_before_training():
    def meddle(step, model):
        if step == 1:
            nn.init.zeros_(model[0].bias)

    assert outcome(recorded(one_after_the_other, meddle), models=TWINS) == "0 weight 0.bias"
    best = repro_audit.diff("run.h5", models=TWINS).causes[0]
    assert (best.id, best.confidence) == ("initial-state", "possible")
    assert best.fix.startswith("seed just before each model")


def test_other_batches_are_laid_to_the_generator_that_they_were_drawn_from():
    with Recorder("run.h5"):
        for extra_draws in 0, 3:
            model = net()
            optimizer = adam(model)
            torch.rand(extra_draws)
            for _ in range(2):
                update(model, optimizer, torch.randn(8, 4))
    assert outcome("run.h5", models=TWINS) == "1 rng torch.cpu"


def test_dropout_from_one_generator_is_laid_to_the_generator():
    with Recorder("run.h5"):
        pairs = [(model, adam(model)) for model in (net(0.5), net(0.5))]
        for batch in BATCHES:
            for model, optimizer in pairs:
                update(model, optimizer, batch)
    report = repro_audit.diff("run.h5", models=TWINS)
    assert (report.first.step, report.first.channel) == (1, "rng")
    assert report.causes[0].id == "rng-consumed"


def test_watched_models_go_by_their_names_and_other_lengths_or_a_failure_are_no_pass():
    def record(second_steps, fail=False):
        with Recorder("run.h5", force=True) as recorder:
            models = {"eager.v1": net(), "fused": net()}
            for name, model in models.items():
                recorder.watch(model, name)
            for model, steps in zip(models.values(), (4, second_steps), strict=True):
                optimizer = adam(model)
                for batch in BATCHES[:steps]:
                    update(model, optimizer, batch)
            assert not fail

    def reasons():
        return ids(repro_audit.diff("run.h5", models=("eager.v1", "fused")).reasons)

    record(4)
    assert outcome("run.h5", models="eager.v1:fused") == "identical"
    record(3)
    assert reasons() == ["lengths"]
    with pytest.raises(AssertionError):
        record(4, fail=True)
    assert set(reasons()) == {"failed"}


@pytest.mark.parametrize(
    ("recording", "words", "message"),
    [
        ({}, ["--model", "model0:teacher"], 'run.h5 has no trained model "teacher". Choose two of: model0, model1.'),
        ({}, ["--model", "model1"], "compared with itself"),
        ({}, ["run.h5", "--model", TWINS], "Give one log"),
        ({}, ["--model", TWINS, "--tolerance", "1e-4"], "no offset or tolerance"),
        ({"every": 2}, ["--model", TWINS], "without --every"),
        ({"exclude": "0.*"}, ["--model", TWINS], "without --every, --include and --exclude"),
    ],
)
def test_what_cannot_be_compared_is_refused(recording, words, message):
    assert message in run("repro-diff", recorded(in_turns, **recording), *words, status=2).stderr


def test_the_command_needs_no_temporary_file(tmp_path):
    assert "IDENTICAL" in run("repro-diff", recorded(in_turns), "--model", TWINS, TMPDIR=str(tmp_path / "none")).stdout
