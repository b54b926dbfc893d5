"""A model to train in the tests' own process."""

import torch
from torch import nn


def start():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    return model, torch.optim.Adam(model.parameters())


def train(model, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
