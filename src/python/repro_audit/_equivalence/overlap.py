"""Finds the part of A's tensor that stands for a part of B's, where the runs split samples or features otherwise."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from repro_audit._equivalence.exchange import Call, Key

Index = list[slice | torch.Tensor]
_PIECE = 1 << 17


class Match(NamedTuple):
    """The samples that a call of B shares with one of A."""

    call: Call
    rows_a: torch.Tensor | None = None  # None where both have the same samples, in the same order
    rows_b: torch.Tensor | None = None
    count_a: int = 1
    count_b: int = 1
    is_ambiguous: bool = False  # equal inputs may have other targets, so their gradients cannot be paired


def squared_distance(a: torch.Tensor, b: torch.Tensor) -> tuple[float, float]:
    """And the squared norm of A's. A value that is not finite agrees only with its like."""
    if a.dtype.is_floating_point and b.dtype.is_floating_point and max(a.itemsize, b.itemsize) <= 4 and a.numel():
        distance = norm = 0.0
        # In pieces that stay in the cache.
        rows = max(1, len(a) * _PIECE // a.numel()) if a.dim() else 1
        for x, y in zip(torch.atleast_1d(a).split(rows), torch.atleast_1d(b).cpu().split(rows)):
            x = x.float()
            difference, values = (x - y).reshape(-1), x.reshape(-1)
            distance, norm = distance + float(difference.dot(difference)), norm + float(values.dot(values))
        if 1e-16 < norm < 1e30 and distance < 1e30:
            return distance, norm
    a, b = (torch.view_as_real(it) if it.is_complex() else it for it in (a, b))
    # A mask may be filled with the least number of either dtype.
    a, b = (
        it.double().where(it > torch.finfo(it.dtype).min, -torch.inf).where(~it.isnan(), torch.nan)
        if it.is_floating_point()
        else it.double()
        for it in (a, b.cpu())
    )
    are_alike = (a == b) | (a.isnan() & b.isnan())
    distance = (a - b).masked_fill(are_alike, 0).square().sum().nan_to_num(1e300, 1e300)
    return float(distance), float(a.nan_to_num(0, 0, 0).square().sum().clamp(max=1e280))


def _rows(inputs: list[torch.Tensor], dimension: int) -> torch.Tensor:
    count = inputs[0].shape[dimension]
    alike = (it for it in inputs if it.dim() > dimension and it.shape[dimension] == count)
    return torch.cat(
        [it.movedim(dimension, 0).reshape(count, -1).cpu().double().nan_to_num(0, 0, 0) for it in alike], 1
    )


def _sample_dimension(a: torch.Tensor, b: torch.Tensor) -> int | None:
    differing = [it for it in range(a.dim()) if a.shape[it] != b.shape[it]] if a.dim() == b.dim() > 0 else [-1, -1]
    return None if len(differing) > 1 or not a.numel() or not b.numel() else differing[0] if differing else 0


def matches(calls: list[Call], inputs: dict[Key, torch.Tensor], used: set[int]) -> list[Match]:
    """Each of B's samples goes with the nearest of A's. `used` has the ids of the calls that have had their twin."""
    keys = [key for key in inputs if any(key in call.values for call in calls)]
    calls = [call for call in calls if all(key in call.values for key in keys)]
    own = [inputs[key] for key in keys]

    def is_twin(call: Call) -> bool:
        theirs = [call.values[key] for key in keys]
        return all(a.shape == b.shape and a.to(b).equal(b) for a, b in zip(theirs, own))

    if twins := sorted(filter(is_twin, calls), key=lambda it: id(it) in used):
        of_each_rank = list({call.rank: call for call in reversed(twins)}.values())
        used.update(map(id, of_each_rank))
        return [Match(call) for call in of_each_rank]

    # Only what has a row for each sample in both runs can tell samples apart.
    tables = []
    for call in calls:
        if (dimension := _sample_dimension(call.values[keys[0]], own[0])) is not None:
            fit = [
                (call.values[key], it)
                for key, it in zip(keys, own)
                if _sample_dimension(call.values[key], it) is not None
            ]
            counts = fit[0][0].shape[dimension], fit[0][1].shape[dimension]
            fit = [(a, b) for a, b in fit if a.dim() > dimension and (a.shape[dimension], b.shape[dimension]) == counts]
            a, b = (_rows(list(side), dimension) for side in zip(*fit))
            tables.append((call, a, torch.cdist(b, a, compute_mode="donot_use_mm_for_euclid_dist")))
    if not tables:
        return []
    least = torch.stack([distances.min(1).values for *_, distances in tables]).min(0).values
    # Tensor-parallel ranks have the same samples.
    originals = [
        it
        for n, it in enumerate(tables)
        if not any(it[0].rank != other[0].rank and it[1].equal(other[1]) for other in tables[:n])
    ]
    is_ambiguous = bool(
        torch.stack([(distances == least[:, None]).sum(1) for *_, distances in originals]).sum(0).max() > 1
    )
    found = []
    for call, rows, distances in tables:
        nearest = distances.min(1)
        rows_b = (nearest.values == least).nonzero().flatten()
        rows_a, count = nearest.indices[rows_b], len(least)
        if len(rows_b) == count == len(rows) and rows_a.equal(rows_b):
            found.append(Match(call, is_ambiguous=is_ambiguous))
        elif len(rows_b):
            found.append(Match(call, rows_a, rows_b, len(rows), count, is_ambiguous))
    return found


def _spread(rows: torch.Tensor, each: int) -> torch.Tensor:
    return (rows[:, None] * each + torch.arange(each)).flatten()


def _ways(match: Match, a: torch.Tensor, b: torch.Tensor, may_be_split: bool) -> Iterator[tuple[Index, Index]]:
    def has_samples(it: int) -> bool:
        return a.shape[it] % match.count_a == 0 and a.shape[it] * match.count_b == b.shape[it] * match.count_a

    for samples in [None] if match.rows_a is None else filter(has_samples, range(a.dim())):
        in_a: Index = [slice(None)] * a.dim()
        in_b: Index = [slice(None)] * a.dim()
        if samples is not None and match.rows_a is not None and match.rows_b is not None:
            each = a.shape[samples] // match.count_a
            in_a[samples], in_b[samples] = _spread(match.rows_a, each), _spread(match.rows_b, each)
        rest = [it for it in range(a.dim()) if it != samples and a.shape[it] != b.shape[it]]
        if not rest:
            yield in_a, in_b
        elif len(rest) == 1 and may_be_split:
            small, large = sorted((a.shape[rest[0]], b.shape[rest[0]]))
            for start in range(0, large, small) if small and large % small == 0 else ():
                index = list(in_a if a.shape[rest[0]] == large else in_b)
                index[rest[0]] = slice(start, start + small)
                yield (index, in_b) if a.shape[rest[0]] == large else (in_a, index)


def name_of(index: Index) -> str:
    return repr([it if type(it) is slice else hash(tuple(it.tolist())) for it in index])


def likeness(a: torch.Tensor, b: torch.Tensor) -> float:
    x, y = (it.cpu().double().nan_to_num(0, 0, 0).flatten() for it in (a, b))
    return float(torch.cosine_similarity(x, y, 0, 1e-300))


def overlap(match: Match, a: torch.Tensor, b: torch.Tensor, may_be_split: bool) -> tuple[Index, Index] | None:
    """Of all that their shapes allow, the one in which they are most nearly parallel."""
    ways = list(_ways(match, a, b, may_be_split)) if a.dim() == b.dim() else []
    if len(ways) < 2:
        return next(iter(ways), None)
    return max(ways, key=lambda way: likeness(a[tuple(way[0])], b[tuple(way[1])]))
