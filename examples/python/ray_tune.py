"""A Ray Tune grid, and then one of its configs outside Ray. Each trial is a stream.

repro record -o a.h5 -- python ray_tune.py
repro-diff a.h5 --stream match:main
"""

import sys
from pathlib import Path

import torch
from torch import nn


def train(config: dict[str, float], report=lambda metrics: None) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).square().mean()
        loss.backward()
        optimizer.step()
        report({"loss": loss.item()})


if "--outside-only" not in sys.argv:
    import ray
    from ray import tune

    ray.init(address="local", include_dashboard=False, num_cpus=1)
    tune.Tuner(
        lambda config: train(config, tune.report),
        param_space={"lr": tune.grid_search([0.1, 0.01, 0.001])},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path("results").absolute()), verbose=0),
    ).fit()

train({"lr": 0.01})
