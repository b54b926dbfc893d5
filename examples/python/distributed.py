"""Data-parallel training on Gloo. Each rank is a stream.

repro record -o a.h5 -- torchrun --nproc-per-node 2 distributed.py [--fsdp] [--bypass]
"""

import argparse

import torch
from torch import distributed, nn
from torch.distributed import fsdp

parser = argparse.ArgumentParser()
parser.add_argument("--fsdp", action="store_true", help="shard with FSDP2, instead of replicating with DDP")
parser.add_argument("--bypass", action="store_true", help="a fault: call the model inside DDP, which averages nothing")
parser.add_argument("--noisy-rank", type=int, help="a fault: this rank draws once more before step 3")
options = parser.parse_args()

distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
model = fsdp.fully_shard(net) if options.fsdp else nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(model.parameters())

torch.manual_seed(1 + rank)
for step in range(1, 5):
    if step == 3 and rank == options.noisy_rank:
        torch.rand(1)
    optimizer.zero_grad()
    loss = nn.functional.mse_loss((net if options.bypass else model)(torch.randn(8, 4)), torch.randn(8, 2))
    loss.backward()
    optimizer.step()
if rank == 0:
    print("loss", loss.item().hex())
distributed.destroy_process_group()
