"""Describes torch's tensors to the core: where their values lie, and in what order."""

import ctypes
import math
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from repro_audit import _native
from repro_audit._core import process

if TYPE_CHECKING:
    from repro_audit._native import _Piece, _Place, _Placement, _Tensor

# The most that is copied at once, from a device or out of a lazy view.
_PIECE_BYTES = 8 << 20
_ZERO = (ctypes.c_double * 2)()
_has_first_rank: "weakref.WeakKeyDictionary[object, bool]" = weakref.WeakKeyDictionary()  # by mesh

_SPARSE = {
    torch.sparse_csr: ("SparseCsr", "crow_indices", "col_indices"),
    torch.sparse_bsr: ("SparseBsr", "crow_indices", "col_indices"),
    torch.sparse_csc: ("SparseCsc", "ccol_indices", "row_indices"),
    torch.sparse_bsc: ("SparseBsc", "ccol_indices", "row_indices"),
}
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class UnreadableError(Exception):
    pass


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype)[len("torch.") :]


def _is_lazy_view(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()


def _in_host_memory(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and not _is_lazy_view(tensor)


def _piece(tensor: torch.Tensor) -> "_Piece":
    shape, strides = tensor.shape, tensor.stride()
    if tensor.numel() == 0:
        return 0, shape, strides
    # Sharding libraries shrink a tensor's storage to nothing and leave its shape.
    last = tensor.numel() - 1 if tensor.is_contiguous() else sum((n - 1) * s for n, s in zip(shape, strides))
    address = tensor.data_ptr()
    if not address or (tensor.storage_offset() + last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise UnreadableError("its memory has been freed")
    return address, shape, strides


def _copied_pieces(tensor: torch.Tensor) -> "Iterator[_Piece]":
    size = tensor.numel() * tensor.element_size()
    # A copy from freed memory would take the CUDA context with it.
    if is_on_gpu(tensor) and not tensor._is_zerotensor():
        _piece(tensor)
    if _in_host_memory(tensor):
        yield _piece(tensor)
    elif tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise UnreadableError("a copy would break the CUDA graph that is being captured")
    elif size <= _PIECE_BYTES:
        copy = (tensor.clone() if tensor._is_zerotensor() else tensor).cpu().resolve_conj().resolve_neg()
        yield _piece(copy)
    elif len(tensor) == 1:
        yield from _copied_pieces(tensor[0])
    else:
        for part in tensor.split(max(1, _PIECE_BYTES * len(tensor) // size)):
            yield from _copied_pieces(part)


def _dense(tensor: torch.Tensor, layout: str = "") -> "_Tensor":
    notes = [layout] if layout else []
    if not tensor.is_cpu:
        notes.append(tensor.device.type)
    if not tensor.is_contiguous():
        notes.append(_native.describe_strides(tensor.shape, tensor.stride()))
    # The generator keeps the tensor alive for as long as its address is in use.
    pieces = _copied_pieces(tensor if _in_host_memory(tensor) else tensor.detach())
    return dtype_name(tensor.dtype), tensor.element_size(), tensor.shape, ", ".join(notes), 0, pieces


def _parts(whole: torch.Tensor, values: torch.Tensor, layout: str, parts: list[torch.Tensor]) -> "_Tensor":
    """The values under the whole's shape, with all else in the structure."""
    dtype, size, _, _, _, pieces = _dense(values)
    return dtype, size, whole.shape, layout, _native.structure_of(layout, [describe(part) for part in parts]), pieces


def _quantized(tensor: torch.Tensor) -> "_Tensor":
    name = dtype_name(tensor.dtype)
    if tensor.qscheme() == torch.per_tensor_affine:
        scales = torch.tensor([tensor.q_scale(), tensor.q_zero_point()], dtype=torch.float64, device="cpu")
        return _parts(tensor, tensor.int_repr(), name, [scales])
    scales_and_zeros = [tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]
    return _parts(tensor, tensor.int_repr(), f"{name} along {tensor.q_per_channel_axis()}", scales_and_zeros)


def _nested(tensor: torch.Tensor) -> "_Tensor":
    parts = tensor.detach().unbind()
    sizes = torch.tensor([size for part in parts for size in part.shape], dtype=torch.int64, device="cpu")
    pieces = (piece for part in parts for piece in _copied_pieces(part))
    structure = _native.structure_of("nested", [describe(sizes)])
    return dtype_name(tensor.dtype), tensor.element_size(), (len(parts),), "nested", structure, pieces


def _is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _wrapper(tensor: torch.Tensor) -> "_Tensor":
    """A subclass that has no memory of its own."""
    # A DTensor. Its full_tensor() would be a collective, and could hang.
    if isinstance(local := getattr(tensor, "_local_tensor", None), torch.Tensor):
        dtype, size, shape, layout, structure, pieces = describe(local)
        return dtype, size, shape, ", ".join(filter(None, ["shard", layout])), structure, pieces
    # Its memory is wrong until its collective has ended. Waiting starts none.
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        return describe(tensor.trigger_wait())  # type: ignore[attr-defined]
    if shards := getattr(tensor, "_local_shards", None):
        return _parts(shards[0].tensor, shards[0].tensor, "shards", [shard.tensor for shard in shards[1:]])
    if shards is not None:
        return dtype_name(tensor.dtype), 1, (0,), "shards", 0, ()
    if not hasattr(tensor, "__tensor_flatten__"):
        raise UnreadableError(f"a {type(tensor).__name__} does not show its values")
    first, *others = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    dtype, size, shape, _, structure, pieces = describe(first)
    layout = type(tensor).__name__
    if others or structure:
        structure ^= _native.structure_of(layout, [describe(other) for other in others])
    return dtype, size, shape, layout, structure, pieces


def describe(tensor: torch.Tensor) -> "_Tensor":
    """Raises where the tensor cannot be read."""
    if torch.nn.parameter.is_lazy(tensor):
        return dtype_name(tensor.dtype), tensor.element_size(), (0,), "not yet initialized", 0, ()
    if tensor.is_meta:
        raise UnreadableError("a tensor on the meta device has no values")
    if tensor.is_nested:
        return _nested(tensor)
    if _is_wrapper(tensor):
        return _wrapper(tensor)
    if tensor.is_quantized:
        return _quantized(tensor)
    if tensor.layout is torch.strided:
        return _dense(tensor)
    plain = tensor.detach()
    if tensor.layout is torch.sparse_coo:
        merged = plain.coalesce()
        return _parts(plain, merged.values(), "Sparse", [merged.indices()])
    if tensor.layout in _SPARSE:
        layout, *indices = _SPARSE[tensor.layout]
        return _parts(plain, plain.values(), layout, [getattr(plain, method)() for method in indices])
    return _dense(plain.to_dense(), "Mkldnn")


def is_on_gpu(tensor: torch.Tensor) -> bool:
    """On one that the kernel is for."""
    return tensor.is_cuda or (_native.cpu_is_gpu and tensor.is_cpu)


def _current_stream(device: int) -> int:
    return 0 if _native.cpu_is_gpu else torch._C._cuda_getCurrentRawStream(device)


def _place_of(tensor: Any) -> "_Place | None":
    """Of a tensor with no structure. None where its values do not lie plainly in one tensor's memory."""
    if _is_wrapper(tensor):
        if hasattr(tensor, "_local_tensor"):
            return _place_of(tensor._local_tensor)
        # By now its collective has been waited for.
        parts = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
        return _place_of(getattr(tensor, parts[0])) if len(parts) == 1 else None
    if torch.nn.parameter.is_lazy(tensor) or tensor.layout is not torch.strided or _is_lazy_view(tensor):
        return None
    address, _, strides = _piece(tensor)
    device = max(tensor.get_device(), 0)
    return (device, address, strides, _current_stream(device), tensor) if address else None


def _within_zeros(part: torch.Tensor, starts: list[int], shape: tuple[int, ...]) -> "Iterator[_Piece]":
    if part.shape == shape:
        yield from _copied_pieces(part)
        return
    row = math.prod(shape[1:])
    yield ctypes.addressof(_ZERO), (starts[0] * row,), (0,)
    if part.shape[1:] == shape[1:]:
        yield from _copied_pieces(part)
    for inner in part.detach().cpu() if part.shape[1:] != shape[1:] else ():
        yield from _within_zeros(inner, starts[1:], shape[1:])
    yield ctypes.addressof(_ZERO), ((shape[0] - starts[0] - len(part)) * row,), (0,)


def _placement_of(tensor: Any) -> "_Placement | None":
    """Of a DTensor whose shard is one block of it."""
    local = getattr(tensor, "_local_tensor", None)
    if type(local) not in PLAIN_TYPES or (coordinates := tensor.device_mesh.get_coordinate()) is None:
        return None
    # Other ranks may hold the same on a mesh of their own.
    if (counts := _has_first_rank.get(tensor.device_mesh)) is None:
        counts = _has_first_rank[tensor.device_mesh] = 0 in tensor.device_mesh.mesh.flatten().tolist()
    shape, starts = tuple(tensor.shape), [0] * tensor.dim()
    sizes = list(shape)
    # FSDP's strided shards cut up what tensor parallelism has cut.
    cuts = zip(tensor.placements, coordinates, tensor.device_mesh.shape)
    for placement, own, ranks in sorted(cuts, key=lambda it: hasattr(it[0], "split_factor")):
        if placement.is_partial():
            return None
        if placement.is_replicate():
            counts = counts and own == 0
            continue
        each = -(-sizes[placement.dim] // ranks)
        start = min(sizes[placement.dim], own * each)
        starts[placement.dim] += start
        sizes[placement.dim] = min(each, sizes[placement.dim] - start)
    if local is None or list(local.shape) != sizes:
        return None
    whole = dtype_name(local.dtype), local.element_size(), shape, "", 0, _within_zeros(local, starts, shape)
    return whole, counts, not any(coordinates)


def _for_the_core(tensor: torch.Tensor) -> "tuple[_Tensor, _Place | None, _Placement | None, bool] | str":
    """Or else the reason why it cannot be read."""
    try:
        described = describe(tensor)
        place = _place_of(tensor) if is_on_gpu(tensor) and not described[4] else None
        placement = _placement_of(tensor) if described[3].startswith("shard") else None
        return described, place, placement, is_on_gpu(tensor) or not tensor.is_cpu
    except (UnreadableError, RuntimeError, TypeError) as error:
        if process.is_interruption(error):
            raise
        return str(error)


def show_to_the_core() -> None:
    _native.use_torch(_for_the_core, _current_stream)
