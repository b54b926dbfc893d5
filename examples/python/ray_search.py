"""A random search whose trials use no torch: their reports are their steps.

repro record -o a.h5 -- python ray_search.py [SEED]
"""

import os
import sys
from pathlib import Path

import numpy as np
import ray
from ray import tune


def descend(config: dict[str, float]) -> None:
    x = 1.0
    for _ in range(4):
        x -= config["rate"] * 2 * x
        tune.report({"x": x})


if len(sys.argv) > 1:
    # Tune draws its configs from NumPy's global generator.
    np.random.seed(int(sys.argv[1]))
ray.init(address=os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
tune.Tuner(
    descend,
    param_space={"rate": tune.uniform(0, 0.5)},
    tune_config=tune.TuneConfig(num_samples=2),
    run_config=tune.RunConfig(storage_path=str(Path("results").absolute()), verbose=0),
).fit()
