"""Walks trees of modules, and sees through torch's wrappers."""

import gc

from torch import nn

# A parent, a name, and the module that it is about to get under that name.
Graft = tuple[nn.Module, str, nn.Module | None]

# The attributes under which torch's own wrappers keep the model.
_WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module", "_original_module"}
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def _is_wrapped(parent: nn.Module, name: str) -> bool:
    return name in _WRAPPED or (name == "module" and isinstance(parent, _PARALLEL))


def unwrapped(module: nn.Module) -> nn.Module:
    for name, child in module._modules.items():
        if child is not None and _is_wrapped(module, name):
            return unwrapped(child)
    return module


def submodules(root: nn.Module, graft: Graft | None = None) -> list[tuple[nn.Module, str, int]]:
    """Each with the prefix of its names and the index of its parent."""
    found: list[tuple[nn.Module, str, int]] = []
    seen = set()
    waiting = [(root, "", 0)]
    while waiting:
        module, prefix, _ = item = waiting.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        children = dict(module._modules.items())
        if graft is not None and graft[0] is module:
            children[graft[1]] = graft[2]
        waiting += [
            (child, prefix if _is_wrapped(module, name) else f"{prefix}{name}.", len(found))
            for name, child in reversed(children.items())
            if child is not None
        ]
        found.append(item)
    return found


def has_parameters(module: nn.Module) -> bool:
    return any(value is not None for part in module.modules() for _, value in part._parameters.items())


def all_modules() -> list[nn.Module]:
    # Not isinstance, which makes proxies and deprecated names speak up.
    return [thing for thing in gc.get_objects() if issubclass(type(thing), nn.Module) and _is_whole(thing)]


def _is_whole(module: nn.Module) -> bool:
    """Not so for one whose constructor is still running, or has failed."""
    return "_modules" in vars(module) and "_parameters" in vars(module)
