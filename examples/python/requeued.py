"""A job that resumes from its own checkpoint whenever it is started again, as under Slurm.

repro record -o job/ -- python requeued.py --die-after 6
repro record -o job/ -- python requeued.py
repro-diff job/
"""

import argparse
import os
import signal
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--die-after", type=int, help="be killed after this step, as by preemption")
parser.add_argument("--forget", choices=["generator", "optimizer", "scheduler"], help="a fault: don't restore this")
options = parser.parse_args()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
checkpoint = Path("checkpoint.pt")

done = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    done = saved["step"]
    for name, part in parts.items():
        if name != options.forget:
            part.load_state_dict(saved[name])
    if options.forget != "generator":
        torch.set_rng_state(saved["generator"])

for step in range(done + 1, 11):
    optimizer.zero_grad()
    model(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()
    scheduler.step()
    if step % 4 == 0:
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "step": step, "generator": torch.get_rng_state()}, checkpoint)
    if step == options.die_after:
        os.kill(os.getpid(), signal.SIGKILL)
