"""Ray Train, with one global batch split over the workers. Each worker is a rank.

repro record -o two.h5 -- python ray_train.py 2
"""

import sys
from pathlib import Path

import ray
import ray.train.torch
import torch
from ray import train
from torch import nn


def loop() -> None:
    context = train.get_context()
    torch.manual_seed(0)
    model = train.torch.prepare_model(nn.Sequential(nn.Linear(4, 1)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        x = torch.randn(8, 4).chunk(context.get_world_size())[context.get_world_rank()]
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
    train.report({"loss": loss.item()})


ray.init(address="local", include_dashboard=False, num_cpus=2)
train.torch.TorchTrainer(
    loop,
    scaling_config=train.ScalingConfig(num_workers=int(sys.argv[1])),
    run_config=train.RunConfig(storage_path=str(Path("results").absolute())),
).fit()
