"""How often the report's answer to "is this only rounding?" is right: `calibrate.py [SEEDS]`.

Each model is trained once as a reference, then with other kernels, and with planted faults on top of other kernels.
Prints the tables of docs/rounding.md, and fails where a target is missed.
"""

import collections
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import repro_audit

Data = tuple[nn.Module, torch.Tensor, torch.Tensor]
ANSWERS = ("yes", "at-first", "unclear", "too-coarse", "no")
SIZES = (3e-4, 1e-3, 3e-3, 1e-2, 1e-1)


def values(*shape: int) -> torch.Tensor:
    """The same bits under every dispatch, unlike randn."""
    return torch.randint(-1024, 1024, shape) / 512


def mlp() -> Data:
    layers = [nn.Linear(256, 512), nn.LayerNorm(512), nn.GELU(), nn.Dropout(0.1), nn.Linear(512, 10)]
    return nn.Sequential(*layers), values(64, 256), torch.randint(10, (64,))


def cnn() -> Data:
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    head = [nn.MaxPool2d(4), nn.Flatten(), nn.Linear(512, 10)]
    return nn.Sequential(*layers, *head), values(16, 3, 16, 16), torch.randint(10, (16,))


def transformer() -> Data:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 2)
    model = nn.Sequential(nn.Embedding(512, 64), encoder, nn.Linear(64, 512), nn.Flatten(0, 1))
    return model, torch.randint(512, (8, 32)), torch.randint(512, (256,))


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.norm, self.head = nn.LSTM(32, 64, batch_first=True), nn.LayerNorm(64), nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.norm(self.lstm(x)[0][:, -1]))


def lstm() -> Data:
    return Recurrent(), values(32, 20, 32), torch.randint(10, (32,))


MODELS: dict[str, Callable[[], Data]] = {"mlp": mlp, "cnn": cnn, "transformer": transformer, "lstm": lstm}
KERNELS = ("no-onednn", "one-thread", "dispatch")
FAULTS = ("epsilon", "smoothing", "logits", "one-gradient")


def dtypes_of(name: str) -> list[str]:
    """oneDNN has a bfloat16 LSTM only for some processors."""
    return ["float32"] if name == "lstm" else ["float32", "bfloat16"]


def train(name: str, seed: int, kernel: str = "", dtype: str = "float32", fault: str = "", size: float = 0) -> str:
    """Records two steps, and saves the first gradients beside the log, to have their true distance."""
    log = f"{name}-{seed}-{kernel}-{dtype}-{fault}-{size}.h5"
    if Path(log).exists():
        return log
    torch.manual_seed(seed)
    torch.set_num_threads(1 if kernel == "one-thread" else 2)
    torch.backends.mkldnn.enabled = kernel != "no-onednn"
    model, x, y = MODELS[name]()
    amount = collections.defaultdict(float, {fault: size})
    for module in model.modules():
        if hasattr(module, "eps"):
            module.eps += amount["epsilon"]
    optimizer = torch.optim.Adam(model.parameters())
    with repro_audit.Recorder(log):
        for step in range(2):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=dtype == "bfloat16"):
                logits = model(x) * (1 + amount["logits"])
                loss = nn.functional.cross_entropy(logits, y, label_smoothing=amount["smoothing"])
            loss.backward()
            gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
            gradients[-2].mul_(1 + amount["one-gradient"])
            if step == 0:
                torch.save(torch.cat([gradient.flatten() for gradient in gradients]), log + ".pt")
            optimizer.step()
    return log


def judged(a: str, b: str) -> tuple[str, float]:
    first, second = torch.load(a + ".pt").double(), torch.load(b + ".pt").double()
    report = repro_audit.diff(a, b)
    answer = "identical" if report.identical else (report.data["rounding"] or {"answer": "no"})["answer"]
    return answer, float((first - second).norm() / first.norm())


def table(title: str, rows: dict[str, list[tuple[str, float]]]) -> None:
    print(
        f"| {title} | pairs | true distance of the gradients | {' | '.join(ANSWERS)} |\n|{'---|' * (3 + len(ANSWERS))}"
    )
    for name, pairs in rows.items():
        counts, distances = collections.Counter(answer for answer, _ in pairs), [distance for _, distance in pairs]
        span = f"{min(distances):.0e} to {max(distances):.0e}"
        print(f"| {name} | {len(pairs)} | {span} | {' | '.join(str(counts[answer]) for answer in ANSWERS)} |")
    print()


def calibrate(seeds: int) -> bool:
    variables = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}
    subprocess.run([sys.executable, __file__, str(seeds), "dispatch"], env=os.environ | variables, check=True)
    rounding, faults = collections.defaultdict(list), collections.defaultdict(list)
    for name, seed in itertools.product(MODELS, range(seeds)):
        for dtype, kernel in itertools.product(dtypes_of(name), KERNELS):
            pair = judged(train(name, seed, "", dtype), train(name, seed, kernel, dtype))
            if pair[0] != "identical":
                rounding[f"{dtype}, {kernel}"].append(pair)
        for (i, fault), (j, size) in itertools.product(enumerate(FAULTS), enumerate(SIZES)):
            pair = judged(train(name, seed), train(name, seed, KERNELS[(i + j + seed) % 2], "float32", fault, size))
            faults["1e-3 or more" if pair[1] >= 1e-3 else "less than 1e-3"].append(pair)
    table("other kernels alone", dict(sorted(rounding.items())))
    table("planted faults that move the gradients by", dict(sorted(faults.items())))

    every = [answer for pairs in rounding.values() for answer, _ in pairs]
    single = [answer for name, pairs in rounding.items() if name.startswith("float32") for answer, _ in pairs]
    missed = sum(answer == "yes" for answer, _ in faults["1e-3 or more"])
    print(f"float32 pairs that are called rounding: {single.count('yes')} of {len(single)}")
    print(f"pairs of any precision called a fault: {every.count('no') + every.count('at-first')} of {len(every)}")
    print(f"faults of 1e-3 or more that are called rounding: {missed} of {len(faults['1e-3 or more'])}")
    return single.count("yes") >= 0.95 * len(single) > 0 and missed == 0


def main() -> int:
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    if sys.argv[2:] == ["dispatch"]:
        for name, seed in itertools.product(MODELS, range(seeds)):
            for dtype in dtypes_of(name):
                train(name, seed, "dispatch", dtype)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return 0 if calibrate(seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
