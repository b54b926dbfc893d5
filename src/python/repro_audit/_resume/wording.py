"""Values as a report may show them, and the lines that save and restore each kind of state."""

import random
import struct
from typing import Any

import torch

from repro_audit import _native
from repro_audit._core import looking
from repro_audit._core.looking import is_a, is_tensor

_TWISTER_WORDS = 624
_MOST_TWISTS = 2_000

# For each kind: what is saved of {0}, and how it is given {1}.
LINES = {
    "torch.cpu": ("torch.get_rng_state()", "torch.set_rng_state({1})"),
    "torch.cuda": ("torch.cuda.get_rng_state()", "torch.cuda.set_rng_state({1})"),
    "python": ("random.getstate()", "random.setstate({1})"),
    "numpy": ("numpy.random.get_state()", "numpy.random.set_state({1})"),
    "torch.Generator": ("{0}.get_state()", "{0}.set_state({1})"),
    "numpy.random.RandomState": ("{0}.get_state()", "{0}.set_state({1})"),
    "random.Random": ("{0}.getstate()", "{0}.setstate({1})"),
    "numpy.random.Generator": ("{0}.bit_generator.state", "{0}.bit_generator.state = {1}"),
    "state_dict": ("{0}.state_dict()", "{0}.load_state_dict({1})"),
    "weight": ("{0}.detach()", "{0}.data.copy_({1})"),
    "mode": ("{0}.training", "{0}.train({1})"),
    "rates": (
        '[{{k: v for k, v in group.items() if k != "params"}} for group in {0}.param_groups]',
        "for group, saved in zip({0}.param_groups, {1}): group.update(saved)",
    ),
    "value": ("{0}", "{0} = {1}"),
}


def shown(value: Any) -> str:
    """Numbers as they are. Of anything else, which may be data, only its type and size."""
    if is_a(value, torch.amp.GradScaler):
        state = value.state_dict()
        return f"scale {state.get('scale')}" + (
            f" since {steps} steps" if (steps := state.get("_growth_tracker")) else ""
        )
    if is_tensor(value) or (looking.is_array(value) and value.shape):
        return f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
    if looking.is_array(value) and value.dtype.kind in "biuf":
        return repr(value.item())
    if type(value) in looking.PLAIN:
        return _native.masked_value(value) if type(value) is str else repr(value)
    items = dict.keys(value) if is_a(value, dict) else looking.elements_of(value)
    return f"a {type(value).__name__}" + ("" if items is None else f" of {len(items)}")


def _as_twister(state: Any) -> tuple[int, ...] | None:
    """Its words, and how many of them are used."""
    if type(state) is tuple:
        return tuple(state[1])
    if is_tensor(state) and state.numel() > 8 * _TWISTER_WORDS:
        _, left, _, _, *words = struct.unpack_from(f"=QiiQ{_TWISTER_WORDS}Q", bytes(state.tolist()))
        return *words, _TWISTER_WORDS + 1 - left
    if type(state) is dict and state.get("bit_generator") == "MT19937":
        return *state["state"]["key"].tolist(), state["state"]["pos"]
    return None


def _draws_between(earlier: tuple[int, ...], later: tuple[int, ...]) -> int | None:
    copy = random.Random(0)
    copy.setstate((3, earlier, None))
    for twists in range(_MOST_TWISTS):
        if copy.getstate()[1][:-1] == later[:-1]:
            return twists * _TWISTER_WORDS + later[-1] - earlier[-1]
        copy.getrandbits(32 * _TWISTER_WORDS)
    return None


def standing(whole: object, resumed: object) -> str:
    """Of the resumed run's generator, given both states."""
    a, b = _as_twister(whole), _as_twister(resumed)
    lead = (_draws_between(a, b) or -(_draws_between(b, a) or 0)) if a and b else 0
    if not lead:
        return "in another state"
    return f"{abs(lead):,} draw{'s' * (abs(lead) > 1)} {'ahead' if lead > 0 else 'behind'}"
