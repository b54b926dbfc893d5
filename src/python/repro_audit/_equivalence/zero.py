"""Where DeepSpeed's ZeRO keeps a rank's part of a weight, of its master copy and of its gradient."""

from typing import Any

import torch

from repro_audit._equivalence.exchange import Shard


def is_partitioned(weight: torch.Tensor) -> bool:
    return "ds_tensor" in vars(weight) or "_hp_mapping" in vars(weight)


def shape_of(weight: torch.Tensor) -> tuple[int, ...]:
    return tuple(vars(weight).get("ds_shape", weight.shape))


def _stretch(weight: Any, values: torch.Tensor, start: int) -> Shard:
    """The last rank's is padded."""
    shape = shape_of(weight)
    count = max(0, min(len(values), torch.Size(shape).numel() - start))
    return Shard(values.data[:count], torch.arange(start, start + count), shape)


def _own_share(weight: Any, values: torch.Tensor) -> Shard:
    size = len(weight.ds_tensor)
    return _stretch(weight, values[:size], size * torch.distributed.get_rank(weight.ds_process_group))


def _master(weight: Any) -> Shard:
    """A part of one of the flat tensors that the stock optimizer updates."""
    if (optimizer := vars(weight).get("_z3_optimizer")) is not None and weight.requires_grad:
        group, offset, _ = optimizer.grad_position[optimizer.get_param_id(weight)]
        return _own_share(weight, optimizer.fp32_partitioned_groups_flat[group][offset:])
    if (mapping := vars(weight).get("_hp_mapping")) is not None:
        return _stretch(weight, mapping.hp_fragment, mapping.lp_fragment_address.start)
    return _stretch(weight, torch.empty(0), 0)


def copies_of(weight: Any) -> list[Shard]:
    """In stage 3 the weight itself is empty, unless it has been gathered."""
    own = [_own_share(weight, weight.ds_tensor)] if "ds_tensor" in vars(weight) else []
    return [*own, *([Shard(weight.data, None, shape_of(weight))] if weight.numel() else []), _master(weight)]


def gradient_of(weight: torch.Tensor, flats: list[torch.Tensor]) -> Shard | None:
    """As it goes into the update, unscaled and clipped; None where it is in none of these tensors."""
    master = _master(weight)
    for flat in flats if len(master.values) else ():
        start = (master.values.data_ptr() - flat.data_ptr()) // flat.element_size()
        if flat.grad is not None and 0 <= start < flat.numel():
            return master._replace(values=flat.grad[start : start + len(master.values)])
    return None
