"""Models that a program has and does not train, such as an average or a teacher. The report lists them as left out."""

import weakref
from collections.abc import Iterable

from torch import nn

from repro_audit._torch.models import Models
from repro_audit._torch.modules import parameters_in, unwrapped

_MOST_NAMES = 5


class UntrainedModels:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._found: dict[int, tuple[weakref.ref[nn.Module], str]] = {}

    def look_among(self, modules: Iterable[nn.Module]) -> None:
        strangers = [module for module in map(unwrapped, modules) if self._is_stranger(module)]
        parts = {id(child) for module in strangers for child in module._modules.values()}
        for module in strangers:
            if id(module) not in parts:
                self._found[id(module)] = weakref.ref(module), type(module).__name__

    def _is_stranger(self, module: nn.Module) -> bool:
        return any(not tensor.is_meta and self._models.owner(tensor) is None for tensor in parameters_in(module))

    def forget_adopted(self) -> None:
        self._found = {
            key: (reference, name)
            for key, (reference, name) in self._found.items()
            if (module := reference()) is None or self._is_stranger(module)
        }

    def names(self) -> str:
        names = sorted({name for _, name in self._found.values()})
        return ", ".join(names[:_MOST_NAMES]) + (" and more" if len(names) > _MOST_NAMES else "")
