"""A model that trains on request: `steps.py MODEL [PEER [DEVICE]]` reads a count, and times that many steps.

A peer is another way to hash a run, for comparison, or `stand-in` for a GPU's route with no kernel running.
steps.cpp is this program's twin.
"""

import contextlib
import ctypes
import hashlib
import importlib
import statistics
import sys
import time
from collections.abc import Iterator

import torch
from torch import nn

Workload = tuple[nn.Module, torch.Tensor, torch.Tensor]


def mlp(batch: int = 128) -> Workload:
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Dropout(0.1))
    model.extend([nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)])
    return model, torch.randn(batch, 784), torch.randint(10, (batch,))


def cnn(batch: int = 32, size: int = 32) -> Workload:
    model, channels = nn.Sequential(), 3
    for width in (32, 32, 64, 64, 128, 128):
        stride = 2 if width > channels > 3 else 1
        model.extend([nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()])
        channels = width
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)])
    return model, torch.randn(batch, 3, size, size), torch.randint(10, (batch,))


def many(layers: int = 150) -> Workload:
    """Tiny parameters, which show what each tensor costs apart from its values."""
    return nn.Sequential(*[nn.Linear(4, 4) for _ in range(layers)]), torch.randn(2, 4), torch.randint(4, (2,))


def transformer(batch: int = 8, length: int = 128) -> Workload:
    words, width = 4096, 256
    layer = nn.TransformerEncoderLayer(width, nhead=4, dim_feedforward=1024, batch_first=True)
    model = nn.Sequential(nn.Embedding(words, width), nn.TransformerEncoder(layer, num_layers=4))
    model.extend([nn.Linear(width, words), nn.Flatten(0, 1)])
    return model, torch.randint(words, (batch, length)), torch.randint(words, (batch * length,))


class Gpt(nn.Module):  # type: ignore[misc]
    """The sizes of the smallest GPT-2, with 124M parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(50304, 768), nn.Embedding(1024, 768), nn.LayerNorm(768)
        layer = nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(1024))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            hidden = self.norm(self.layers(self.words(x) + self.places.weight, self.mask, is_causal=True))
            return nn.functional.linear(hidden, self.words.weight).flatten(0, 1)


def gpt(batch: int = 12) -> Workload:
    return Gpt(), torch.randint(50304, (batch, 1024)), torch.randint(50304, (batch * 1024,))


def billion() -> Workload:
    """That many parameters in bfloat16, which take 8 GB with their gradients and moments."""
    model = nn.Sequential(*[nn.Linear(4096, 4096, dtype=torch.bfloat16) for _ in range(60)])
    return model, torch.randn(1, 4096, dtype=torch.bfloat16), torch.randint(4096, (1,))


def strided() -> Workload:
    """256 MiB of weights, none of them contiguous."""
    model = nn.Sequential(nn.Conv2d(2048, 2048, 4), nn.Flatten()).to(memory_format=torch.channels_last)
    return model, torch.randn(1, 2048, 4, 4), torch.randint(2048, (1,))


def state_of(optimizer: torch.optim.Optimizer) -> Iterator[torch.Tensor]:
    for parameter, state in optimizer.state.items():
        yield from (parameter.detach(), parameter.grad, state["exp_avg"], state["exp_avg_sq"])


@contextlib.contextmanager
def hashed_by(peer: str, optimizer: torch.optim.Optimizer, batch: list[torch.Tensor]) -> Iterator[None]:
    if peer == "debug-mode":
        from torch.utils._debug_mode import DebugMode

        with DebugMode(), DebugMode.log_tensor_hashes():
            yield
        return
    yield
    for tensor in (*batch, *state_of(optimizer)) if peer else ():
        if peer == "sha256":
            host = tensor.cpu().contiguous()
            hashlib.sha256((ctypes.c_char * host.nbytes).from_address(host.data_ptr())).digest()
        else:
            torch.hash_tensor(tensor).item()


def serve(name: str, peer: str = "", device: str = "cpu") -> None:
    torch.manual_seed(0)
    name, *sizes = name.split(":")
    model, x, y = (part.to(device) for part in globals()[name](*map(int, sizes)))
    stand_in = importlib.import_module("fake_gpu") if peer == "stand-in" else None
    optimizer = torch.optim.AdamW(model.parameters())
    for line in sys.stdin:
        times = []
        for _ in range(int(line)):
            start = time.perf_counter()
            with hashed_by("" if stand_in else peer, optimizer, [x, y]):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
            if device != "cpu":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        # Only now, since the recorder checks a device's results when it first uses it.
        if stand_in:
            stand_in.skip_kernels()
        with open("/proc/self/status") as status:
            print(statistics.median(times), next(row.split()[1] for row in status if "VmHWM" in row), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
