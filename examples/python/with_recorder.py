"""Two runs in one process, as in a notebook: `python with_recorder.py`."""

import torch
from torch import nn

import repro_audit


def train(log: str, learning_rate: float) -> None:
    torch.manual_seed(0)
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), learning_rate)
    with repro_audit.Recorder(log, model, optimizer, force=True) as recorder:
        for _ in range(10):
            x = torch.randn(16, 8)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
            optimizer.step()
        recorder.record("final bias", model.bias)


train("a.h5", 0.1)
train("b.h5", 0.2)
print(repro_audit.diff("a.h5", "b.h5"))
