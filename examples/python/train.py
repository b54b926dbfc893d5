"""An ordinary script that knows nothing of repro-audit. The guides in docs/guides record and compare it."""

import argparse
import multiprocessing
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, default=Path(), help="where the checkpoint of step 8 goes")
parser.add_argument("--resume", type=Path, help="a checkpoint to go on from")
parser.add_argument("--forget-generator", action="store_true", help="a fault: resume without the generator's state")
parser.add_argument("--spawn", action="store_true", help="train in a worker with one thread, as launchers do")
parser.add_argument("--device", default="cpu")
parser.add_argument("--no-onednn", action="store_true", help="other kernels, to stand in for another device")
parser.add_argument("--dropout", type=float, default=0.1)
options = parser.parse_args()


def train() -> None:
    torch.set_num_threads(1 if options.spawn else 2)
    torch.backends.mkldnn.enabled = not options.no_onednn
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    images, labels = torch.randn(128, 3, 16, 16), torch.randint(10, (128,))
    layers = [nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Dropout(options.dropout), nn.Flatten(), nn.Linear(3136, 10)]
    model = nn.Sequential(*layers).to(options.device)
    optimizer = torch.optim.Adam(model.parameters())

    if options.resume:
        saved = torch.load(options.resume)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        if not options.forget_generator:
            torch.set_rng_state(saved["generator"])

    for epoch in range(2 if options.resume else 0, 3):
        for batch in torch.randperm(128).split(32):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(
                model(images[batch].to(options.device)), labels[batch].to(options.device)
            )
            loss.backward()
            optimizer.step()
        if epoch == 1:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"generator": torch.get_rng_state()}, options.out / "step8.pt")


if __name__ == "__main__":
    if options.spawn:
        worker = multiprocessing.get_context("spawn").Process(target=train)
        worker.start()
        worker.join()
        raise SystemExit(worker.exitcode)
    train()
