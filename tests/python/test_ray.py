"""Ray Tune and Ray Train. Ray reaches outward by default, so it runs only where there is nothing but loopback."""

import importlib.util
import json
import shlex
from pathlib import Path

import pytest
from support import (
    EXAMPLES,
    entries,
    follow_on_loopback,
    ids,
    on_loopback,
    outcome,
    record,
    recording,
    run,
    script,
    shown,
    skip_where_alike,
    steps,
)

import repro_audit

pytestmark = pytest.mark.not_moved("its workers are given no GPU")

if importlib.util.find_spec("ray") is None:
    pytest.skip("this needs Ray", allow_module_level=True)


def test_a_trial_in_a_reused_actor_compares_with_the_same_training_outside():
    follow_on_loopback("distributed", "Ray Tune")
    assert steps("tune.h5") == {"driver": 3, "main": 3, "trial0": 3, "trial1": 3, "trial2": 3}
    trials = [stream for stream in shown("tune.h5")["streams"] if stream["name"].startswith("trial")]
    assert [trial["config"] for trial in trials] == [{"lr": "0.1"}, {"lr": "0.01"}, {"lr": "0.001"}]
    assert len({trial["process"] for trial in trials}) == 1

    record("outside.h5", EXAMPLES / "ray_tune.py", "--outside-only")
    for trial in ("trial1", "1", "lr=1e-2", "match"):
        assert outcome("tune.h5", streams=(trial, "main")) == "identical"
        assert outcome("outside.h5", "tune.h5", streams=("main", trial)) == "identical"
    assert outcome("tune.h5", streams=("2", "main")) == "1 setting lr"
    assert "--stream match:main" in repro_audit.diff("tune.h5", "outside.h5").reasons[0].message
    with pytest.raises(repro_audit.Error, match=r"no trial with lr=0\.5"):
        repro_audit.diff("tune.h5", streams=("lr=0.5", "main"))


def test_two_searches_show_whether_they_drew_the_same_configs_also_on_an_existing_cluster():
    search = EXAMPLES / "ray_search.py"
    on_loopback(*recording("seeded.h5", search, "1"))
    assert steps("seeded.h5") == {"driver": 2, "trial0": 4, "trial1": 4}
    assert list(entries("seeded.h5", 2, "metric", "--stream", "0")) == ["x"]

    # The cluster starts outside `repro record`, so its workers inherit nothing.
    hook = "RAY_RUNTIME_ENV_HOOK=repro_audit.ray_runtime_env "
    follow_on_loopback(
        "distributed",
        "An existing Ray cluster",
        "ray get-auth-token --generate >/dev/null",
        "ray start --head --include-dashboard=false --num-cpus 2 || exit 1",
        "export RAY_ADDRESS=auto",
        hook + shlex.join(recording("unseeded/", str(search))),
        shlex.join(recording("driver-only/", str(search), "1")),
    )
    assert ids(repro_audit.diff("driver-only", "driver-only").reasons) == ["missing-trial"]
    assert outcome("seeded.h5", "search") == "identical"
    report = repro_audit.diff("seeded.h5", "unseeded")
    assert (report.first.stream, report.first.channel, report.first.name) == ("trial0", "config", "rate")
    assert ("driver", 0, "numpy") in [(lead["stream"], lead["step"], lead["name"]) for lead in report.data["leads"]]
    assert (report.causes[0].id, report.causes[0].confidence) == ("search-seed", "likely")


def test_trials_that_are_classes_fail_or_are_stopped_early_end_accordingly():
    program = script("""
        import os, ray
        from ray import tune

        class Counter(tune.Trainable):
            def step(self):
                return {"share": 1 / (self.config["fails_at"] - self.iteration)}

        def endless(config):
            while True:
                tune.report({"x": 1})

        ray.init(address="local", include_dashboard=False, num_cpus=2)
        run = tune.RunConfig(storage_path=os.path.abspath("results"), stop={"training_iteration": 3}, verbose=0)
        space = {"fails_at": tune.grid_search([2, 9]), "api_key": "hunter2"}
        tune.Tuner(Counter, param_space=space, run_config=run).fit()
        tune.Tuner(endless, run_config=run).fit()
    """)
    on_loopback(*recording("a.h5", program))
    overview = shown("a.h5")
    endings = {stream["name"]: (stream["steps"], stream["ending"]) for stream in overview["streams"]}
    assert endings == {
        "driver": (2, "ok"),
        "driver.2": (1, "ok"),
        "trial0": (2, "failed"),
        "trial1": (3, "ok"),
        "trial2": (3, "ok"),
    }
    assert "hunter2" not in str(overview)


def test_ray_train_with_one_worker_against_two():
    for workers in "12":
        on_loopback(*recording(f"{workers}.h5", EXAMPLES / "ray_train.py", workers))
    assert steps("2.h5") == {"rank0": 3, "rank1": 3}
    assert list(entries("2.h5", 4, "metric")) == ["loss"]
    assert outcome("2.h5") == "identical"
    report = repro_audit.diff("1.h5", "2.h5")
    assert report.first.description == "batch input.0: float32[8,4] against float32[4,4]"
    assert {"key": "world_size", "a": "1", "b": "2"} in report.data["environment"]
    assert ids(report.reasons) == ["missing-stream"]
    assert report.causes[0].id == "world-size"


def test_explain_finds_why_a_sum_in_a_trial_differs_from_the_same_outside():
    plain = "import torch as t; t.manual_seed(0); print(t.nn.init.xavier_normal_(t.empty(384, 128)).abs().sum().item())"
    settings = ("OMP_NUM_THREADS=1", "-uOMP_NUM_THREADS")
    skip_where_alike(*(run("env", setting, "python", "-c", plain).stdout for setting in settings))
    program = script("""
        import os, ray, torch
        from ray import tune

        torch.empty(0)  # as libraries do while they load

        def compute(config=None):
            torch.manual_seed(0)
            total = torch.nn.init.xavier_normal_(torch.empty(384, 128)).abs().sum().item()
            if config is not None:
                tune.report({"total": total})

        ray.init(address="local", include_dashboard=False, num_cpus=2)
        tune.Tuner(compute, run_config=tune.RunConfig(storage_path=os.environ["REPRO_RUN_DIR"], verbose=0)).fit()
        compute()
    """)
    command = f"env -u OMP_NUM_THREADS python {program}"
    on_loopback("sh", "-c", 'repro explain --stream trial0:main -o report.json --format json "$0"; true', command)
    report = json.loads(Path("report.json").read_text())
    assert report["first"]["op"]["name"] == "aten::sum"
    assert (report["causes"][0]["id"], report["causes"][0]["confidence"]) == ("thread-count", "confirmed")

    on_loopback("repro", "record", "-o", "plain.h5", "--", "python", program, REPRO_RUN_DIR=str(Path.cwd()))
    advice = run("repro-diff", "plain.h5", "--stream", "match:main", status=2).stderr
    assert "repro explain --stream trial0:main" in advice


def test_a_worker_that_ray_train_restarts_continues_its_rank():
    program = script("""
        import os, tempfile, ray, ray.train.torch, torch
        from ray import train

        def loop():
            torch.manual_seed(0)
            model, done = torch.nn.Linear(2, 1), 0
            if checkpoint := train.get_checkpoint():
                done, state = torch.load(checkpoint.path + "/last.pt")
                model.load_state_dict(state)
            model = train.torch.prepare_model(model)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for step in range(done + 1, 7):
                optimizer.zero_grad()
                model(torch.ones(2) * step).backward()
                optimizer.step()
                if step == 4 and not done:
                    raise RuntimeError
                if step % 2 == 0:
                    with tempfile.TemporaryDirectory() as folder:
                        torch.save((step, model.state_dict()), folder + "/last.pt")
                        train.report({}, train.Checkpoint.from_directory(folder))

        ray.init(address="local", include_dashboard=False, num_cpus=2)
        run = train.RunConfig("job", os.path.abspath("results"), failure_config=train.FailureConfig(max_failures=1))
        train.torch.TorchTrainer(loop, run_config=run).fit()
    """)
    on_loopback(*recording("restarted.h5", program))
    assert steps("restarted.h5") == {"rank0": 6}
    report = repro_audit.diff("restarted.h5")
    assert (report.verdict, report.steps_compared) == ("identical", 2)
