"""Three seeds in a process pool. Each task is a stream.

repro record -o a.h5 -- python pool.py [spawn|fork|forkserver]
"""

import multiprocessing
import sys

import torch
from torch import nn


def train(seed: int) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1] if len(sys.argv) > 1 else "spawn").Pool(2) as pool:
        print(pool.map(train, [0, 1, 2], chunksize=1))
