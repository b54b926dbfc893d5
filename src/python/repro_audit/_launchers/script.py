"""Attaches to any Python process that imports torch."""

from types import ModuleType

from repro_audit import _native
from repro_audit._launchers import pools
from repro_audit._torch import adapter, hooks, operators, overrides
from repro_audit._torch.modules import census


def attach(_: ModuleType) -> None:
    """Called under `repro record`, once torch is imported."""
    hooks.install()
    adapter.before_opening.append(pools.follow_task)
    census.knows_the_first = True
    overrides.start()
    operators.start()
    _native.leave_hint("the program imported torch, and took no step with an optimizer of torch.optim")
