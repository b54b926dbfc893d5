"""Pairs B's weights and modules with A's."""

import collections
from collections.abc import Callable

import torch

from repro_audit._equivalence import exchange, shards, zero
from repro_audit._equivalence.exchange import Layer
from repro_audit._equivalence.layers import Model


def _by_hand(name: str) -> str:
    """With the start that --pair gives it in A."""
    for in_a, in_b in exchange.OPTIONS.get("pairs", ()):
        if name == in_b or name.startswith(in_b + "."):
            return str(in_a) + name[len(in_b) :]
    return ""


def pair_weights(own: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> dict[str, str]:
    """A's name for each of B's that has a partner: by hand, by name, by starting values, or by order and shape."""
    pairs: dict[str, str] = {}
    free = dict(theirs)

    def has_values_of(name: str, other: str) -> bool:
        shard = shards.copies_of(own[name])[0]
        local = shard.values
        # Ones and zeros say nothing.
        if local.numel() < 2 or local.min() == local.max():
            return False
        return bool(shards.part_for(shard, free[other]).to(local).equal(local))

    def pair_by(fits: Callable[[str, str], bool]) -> None:
        for name, weight in own.items():
            alike = (it for it in free if name not in pairs and free[it].shape == zero.shape_of(weight))
            if (other := next((it for it in alike if fits(name, it)), None)) is not None:
                pairs[name] = other
                del free[other]

    def owner(name: str) -> str:
        return name.rpartition(".")[0]

    pair_by(lambda name, other: _by_hand(name) == other)
    pair_by(lambda name, other: name == other)
    pair_by(has_values_of)
    # A bias goes with its weight, in whatever order the layers were made.
    owners = {owner(name): owner(other) for name, other in pairs.items()}
    pair_by(lambda name, other: owners.get(owner(name)) == owner(other) and name[-4:] == other[-4:])
    pair_by(lambda name, other: owner(name) not in owners and owner(other) not in owners.values())
    pair_by(lambda name, other: owners.get(owner(name)) == owner(other))
    return pairs


def pair_layers(own: Model, theirs: dict[str, Layer], weights: dict[str, str]) -> dict[str, str]:
    """Modules pair where they hold the same weights. One with none goes by its place in its parent."""
    paired = set(weights.values())
    # Each list goes from the innermost on, since parts are listed before the whole.
    in_a: dict[frozenset[str], list[str]] = collections.defaultdict(list)
    in_b: dict[frozenset[str], list[str]] = collections.defaultdict(list)
    for name, layer in theirs.items():
        in_a[layer.parameters & paired].append(name)
    for name, layer in own.layers.items():
        in_b[frozenset(weights[it] for it in layer.parameters if it in weights)].append(name)

    pairs: dict[str, str] = {}
    for held, ours in in_b.items():
        others = list(in_a[held]) if held else []
        for fits in (
            lambda name, other: name == other,
            lambda name, other: own.layers[name].parent is None and theirs[other].parent is None,
            lambda name, other: own.layers[name].kind == theirs[other].kind,
            lambda name, other, ours=ours, held=held: len(ours) == len(in_a[held]) == 1,
        ):
            for name in ours:
                if name not in pairs and (other := next((it for it in others if fits(name, it)), None)) is not None:
                    pairs[name] = other
                    others.remove(other)

    def bare_parts(layers: dict[str, Layer], parent: str) -> list[str]:
        return [name for name, it in layers.items() if it.parent == parent and not it.parameters]

    for parent, partner in list(pairs.items()):
        ours, others = bare_parts(own.layers, parent), bare_parts(theirs, partner)
        if [own.layers[it].kind for it in ours] == [theirs[it].kind for it in others]:
            pairs |= dict(zip(ours, others))
        else:
            pairs |= {it: it for it in ours if it in others}
    return pairs
