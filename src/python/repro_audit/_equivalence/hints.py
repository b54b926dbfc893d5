"""What can be seen to differ about a layer or an input, for when its values do."""

import torch
from torch import nn

from repro_audit import _native
from repro_audit._equivalence import layers
from repro_audit._equivalence.exchange import Layer

ATTENTION_DROPOUT = "rate of dropout within attention"
# Tensor parallelism may change these.
_SIZES = ("in_features", "out_features", "num_heads", "head_dim", "inplace")


def _shown(value: object) -> str:
    return _native.masked_value(value) if type(value) is str else repr(value)


def about_layer(theirs: Layer, their_mode: bool | None, module: nn.Module) -> tuple[str, str]:
    """A cause and its evidence."""
    if their_mode is not None and their_mode != module.training:
        modes = ("training", "evaluation") if their_mode else ("evaluation", "training")
        return "module-mode", f"it is in {modes[0]} mode in A, and in {modes[1]} mode in B"
    own = layers.arguments_of(module)
    differing = [
        f"`{key}` is {_shown(value)} in A and {_shown(own[key])} in B"
        for key, value in theirs.arguments.items()
        if key not in _SIZES and own.get(key, value) != value
    ]
    return ("layer-argument", "; ".join(differing[:3])) if differing else ("", "")


def about_input(a: torch.Tensor, b: torch.Tensor) -> str:
    if a.shape != b.shape or not a.numel():
        return ""
    a, b = a.double(), b.cpu().double()
    for dimension in range(1, a.dim()):
        if a.flip(dimension).allclose(b, 1e-4, 1e-6):
            return f"B's is A's with dimension {dimension} reversed, as BGR is RGB"
    if a.flatten().sort().values.allclose(b.flatten().sort().values, 1e-4, 1e-6):
        return "B's has the same values in another order, as where channels-last memory is read as channels-first"
    scale = (b.std() / a.std()).item() if a.numel() > 1 else 1.0
    offset = (b.mean() - scale * a.mean()).item()
    if (a * scale + offset).allclose(b, 1e-3, 1e-4 * b.abs().max().item()):
        return f"B's is A's times {scale:.4g}" + (f", plus {offset:.4g}" if abs(offset) > 1e-4 * b.abs().max() else "")
    return ""
