"""One stream being recorded, apart from all that needs torch."""

import os
import platform
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from repro_audit import _generators, _native, _values
from repro_audit._native import Channel, Step

if TYPE_CHECKING:
    from repro_audit._training import Training


class Session:
    def __init__(self, stream: _native.Stream, path: str | None = None) -> None:
        self.stream = stream
        self.path = path  # a Recorder's
        self.generators: dict[str, _generators.Reader] = {}
        self.reports = 0
        self.follows_task = False
        self.is_search = False
        self.gathered = False
        self._leads = _generators.Leads()
        self._training: Training | None = None

    @classmethod
    def attached(cls, role: str = "") -> "Session":
        """A session that writes where `repro record` says."""
        return cls(_native.Stream(role, "attached", "", False, False, 1, [], []))

    @property
    def training(self) -> "Training":
        """Ask only once torch is imported."""
        if self._training is None:
            from repro_audit._training import Training

            self._training = Training(self)
        return self._training

    @property
    def has_optimizer(self) -> bool:
        return self._training is not None and self._training.optimizers.any

    @property
    def ran_models(self) -> bool:
        return self._training is not None and self._training.ran_models

    def inherit(self, parent: "Session") -> None:
        """A forked child may train what its parent built."""
        self.generators = parent.generators
        if parent._training is not None:
            self.training.inherit(parent._training)

    def record_generators(self, step: Step, *, leads: bool = True) -> None:
        for name, read in self.generators.items():
            read(step, name)
        if leads:
            self._leads.record(step)

    def record_environment(self) -> None:
        step = self.stream.current() if self.stream.steps else self.stream.initial()
        step.environment("language", "python")
        step.environment("python", platform.python_version())
        step.environment("hash_seed", os.environ.get("PYTHONHASHSEED") or "random")
        if version := getattr(sys.modules.get("numpy"), "__version__", None):
            step.environment("numpy", version)

    def _record_runtime(self) -> None:
        """For a stream with no optimizer. Torch's settings matter to it only where its operators are traced."""
        if _native.has_operators() and not self.is_search:
            self.training.record_environment()
        else:
            self.record_environment()

    def record_seen(self, channel: Channel, values: Mapping[str, object]) -> None:
        for name, value in _values.leaves("", values, lengths=True):
            _values.record_seen(self.stream.current(), channel, name, value)

    def report(self, channel: Channel, values: Mapping[str, object]) -> None:
        """What a trial reports, or a search draws. Where no optimizer makes steps, each report is one."""
        if self.has_optimizer:
            self.record_seen(channel, values)
            return
        self._record_runtime()
        self.stream.begin()
        self.record_seen(channel, values)
        self.record_generators(self.stream.current())
        self.reports += 1
        self.stream.commit(0, self.reports)

    def gather_end(self) -> None:
        """Takes the final state. The stream ends apart from this, since the exit status comes later."""
        if self.gathered or not self.stream.recording:
            return
        if self.stream.steps == 0:
            self._record_runtime()
        self.stream.begin()
        self.record_generators(self.stream.current())
        if self._training is not None:
            self._training.record_end()
        # By the time the stream ends, CUDA may have shut down.
        self.stream.settle()
        self.gathered = True
