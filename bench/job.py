"""A whole small job, for timing the commands: a loader, a validation pass, a table of losses, and a checkpoint from
which it resumes by itself. `job.py EPOCHS LAYERS [HABIT...]`, with 20 steps to an epoch."""

import contextlib
import random
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

epochs, layers, habits = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
torch.manual_seed(0)
data = TensorDataset(torch.randn(640, 64), torch.randint(64, (640,)))
model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Dropout(0.05)) for _ in range(layers)))
optimizer = torch.optim.AdamW(model.parameters(), foreach="foreach" in habits)
checkpoint, start = Path("out/last.pt"), 0
checkpoint.parent.mkdir(exist_ok=True)
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    start = saved["epoch"]
    if "forgets" not in habits:
        torch.set_rng_state(saved["generator"])

with contextlib.ExitStack() as stack:
    if "recorder" in habits:
        import repro_audit

        stack.enter_context(repro_audit.Recorder("out/own.h5", model, optimizer))
    for epoch in range(start, epochs):
        # Only the last epoch is at fault, so that all before it must be gone through.
        is_last = epoch == epochs - 1
        scale = random.Random().random() if is_last and "unseeded" in habits else 1.0
        for x, y in DataLoader(data, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model.train()(x * scale), y)
            (loss + (x.log().mean() * loss if is_last and "nan" in habits else 0)).backward()
            optimizer.step()
            with open("out/losses.csv", "a") as table:
                print(epoch, loss.item(), sep=",", file=table)
        with torch.no_grad():
            print(model.eval()(data.tensors[0]).argmax(1).eq(data.tensors[1]).sum().item())
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "generator": torch.get_rng_state()}
        torch.save(state | {"epoch": epoch + 1}, checkpoint)
