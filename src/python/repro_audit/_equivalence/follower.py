"""Run B, which is measured against A at each weight and module, and goes on from A's values there.

So each place is judged alone: rounding cannot grow from one to the next, nor tip a ReLU the other way.
"""

import collections
import dataclasses
from typing import Any

import torch
from torch import nn

from repro_audit._equivalence import exchange, hints, layers, overlap, pairing, shards
from repro_audit._equivalence.exchange import Call, Key, Layer, Shard, Step
from repro_audit._equivalence.layers import Model
from repro_audit._equivalence.measures import Measure, Measures, rounding_of
from repro_audit._equivalence.overlap import Match
from repro_audit._equivalence.side import Gradient, Pass, Side


@dataclasses.dataclass
class Place:
    """Where a pass stands among A's calls."""

    matches: dict[str, list[Match]] = dataclasses.field(default_factory=dict)  # by module
    latest: list[Match] = dataclasses.field(default_factory=list)
    outermost: set[str] = dataclasses.field(default_factory=set)
    modules: dict[str, nn.Module] = dataclasses.field(default_factory=dict)
    scales: dict[tuple[int, int], float] = dataclasses.field(default_factory=dict)  # by A's call and backward pass
    backwards: collections.Counter[Key] = dataclasses.field(default_factory=collections.Counter)


class Follower(Side):
    def __init__(self) -> None:
        super().__init__()
        self.measures = Measures()
        self.is_port = False
        self.partners: dict[int, str] = {}  # by the id of a weight: A's name for it
        self._steps: list[Step] | None = None
        self.layers: dict[str, Layer] = {}
        self._used: set[int] = set()
        self._trained: set[str] = set()
        self.drawn: collections.Counter[str] = collections.Counter()
        self._seeks_start = bool(exchange.OPTIONS.get("resumes")) and exchange.ROLE == "b"

    @property
    def steps(self) -> list[Step]:
        """A's, one for each of its ranks."""
        if self._steps is None:
            self._steps = exchange.read_step(self.number)
            self.layers |= self._steps[0].layers if self._steps else {}
            self.on_step_read()
        return self._steps

    def whole(self, table: str, name: str) -> torch.Tensor | None:
        parts = [vars(step)[table][name] for step in self.steps if name in vars(step)[table]]
        # Each rank has running statistics of its own.
        parts = [parts[self.rank]] if table == "buffers" and len(parts) == self.ranks else parts
        return shards.whole_of(parts) if parts else None

    # What A's disturbed run does in another way.

    def on_step_read(self) -> None: ...

    def given(self, values: torch.Tensor, size: float = 0) -> torch.Tensor:
        return values

    def is_measured(self, phase: str, key: Key, place: Place) -> bool:
        return not exchange.OPTIONS.get("outermost") or key.module in place.outermost

    def unmeasured(self, tensor: torch.Tensor) -> torch.Tensor | None:
        return None

    # Weights.

    def add_model(self, model: Model) -> None:
        free = [name for step in self.steps[:1] for name in step.weights if name not in self.partners.values()]
        theirs = {name: whole for name in free if (whole := self.whole("weights", name)) is not None}
        own = {name: it for name, it in model.weights.items() if id(it) not in self.partners}
        self.partners |= {id(own[name]): other for name, other in pairing.pair_weights(own, theirs).items()}
        weights = {name: self.partners[id(it)] for name, it in model.weights.items() if id(it) in self.partners}
        for name, other in pairing.pair_layers(model, self.layers, weights).items():
            self.names.setdefault(id(model.modules[name]), other)
        while self._seeks_start and self.steps and not self._has_weights_of_a(model):
            self.finish(self.steps[0].is_end, is_skipped=True)
            self.number += 1
        self._seeks_start = False

    def _has_weights_of_a(self, model: Model) -> bool:
        trial = Measure("", "", "", "", 0)
        for weight in model.weights.values():
            if (whole := self.whole("weights", self.partners.get(id(weight), ""))) is not None:
                own = shards.copies_of(weight)[0]
                trial.add(shards.part_for(own, whole).to(weight.dtype), own.values)
        return trial.norm > 0 and trial.distance == 0

    def _exchange(self, measure: Measure, copies: list[Shard], whole: torch.Tensor, size: float) -> None:
        if not copies:
            self.measures.passed_over.add(f"`{measure.module}`")
            return
        measure.add(shards.part_for(copies[0], whole), copies[0].values.to_dense())
        self.overwrite(copies, whole, size)

    def overwrite(self, copies: list[Shard], whole: torch.Tensor, size: float) -> None:
        for copy in copies:
            if not copy.values.is_sparse:
                copy.values.copy_(self.given(shards.part_for(copy, whole).to(copy.values), size))

    def begin_model(self, model: Model) -> None:
        for order, (name, weight) in enumerate(model.weights.items()):
            other = self.partners.get(id(weight))
            if other is None:
                self.measures.unpaired.add(f"`{name}` of B")
            elif (whole := self.whole("weights", other)) is not None:
                measure = self.measures.at("start", owner_of(other), "weights", owner_of(other), order)
                measure.floor = max(
                    measure.floor,
                    *(rounding_of(torch.empty(0, dtype=it.dtype, device="cpu")) for it in (whole, weight)),
                )
                measure.cause = "" if other in self._trained else "untrained"
                self._exchange(measure, shards.copies_of(weight), whole, 0)
        for module in model.modules.values():
            name = self.names.get(id(module))
            for other, buffer in layers.buffers_of(name, module).items() if name is not None else ():
                if (whole := self.whole("buffers", other)) is not None and whole.shape == buffer.shape:
                    measure = self.measures.at(
                        "start", owner_of(other), other.removeprefix(owner_of(other)).lstrip("."), owner_of(other), -1
                    )
                    measure.is_exact, measure.cause = not buffer.is_floating_point(), "buffer"
                    self._exchange(measure, shards.copies_of(buffer), whole, -1)

    def take_gradients(self, gradients: list[Gradient]) -> None:
        for order, (_, weight, copies) in enumerate(reversed(gradients)):
            other = self.partners.get(id(weight), "")
            whole = self.whole("gradients", other)
            if not other or (whole is None and not copies):
                continue
            self._trained.add(other)
            measure = self.measures.at("gradients", owner_of(other), "gradients of its weights", owner_of(other), order)
            if whole is not None and copies is not None:
                self._exchange(measure, copies, whole, rounding_of(whole))
            elif (alone := shards.copy_of(copies[0].values) if copies else whole) is not None:
                pair = torch.zeros(alone.shape), alone
                measure.add(*(pair if whole is None else pair[::-1]))
                measure.hint = f"only {'B' if whole is None else 'A'} has a gradient for `{other}`"

    # Passes.

    def enter(self, current: Pass, name: str, module: nn.Module, inputs: dict[Key, torch.Tensor]) -> None:
        place = current.own = current.own or Place()
        place.modules[name] = module
        if not any(name in it.call.modes for it in place.latest):
            calls = [it for step in self.steps for it in step.calls if name in it.modes]
            alike = [it for it in calls if it.trains == current.trains]
            is_inference = not any(step.gradients for step in self.steps) and self.number == 1
            found = overlap.matches(alike or calls if is_inference else alike, inputs, self._used)
            if not place.latest and not found and not place.matches:
                self.measures.lone_calls += 1
            if found:
                place.latest = found
                place.outermost.add(name)
                self.measures.samples.update(it for match in found for it in self._samples(match.call, match.rows_a))
        place.matches[name] = [it for it in place.latest if name in it.call.modes]

    def _samples(self, call: Call, rows: torch.Tensor | None) -> list[str]:
        """Each stands for a row of the call's first input."""
        first = next(iter(call.values.values()), torch.zeros(1))
        table = first.reshape(len(first) if first.dim() else 1, -1).double() if first.numel() else torch.zeros(1, 1)
        marks = (table * torch.arange(1, table.shape[1] + 1).sqrt()).sum(1).tolist()
        is_known = rows is not None and int(rows.max()) < len(marks)
        return [repr(marks[row]) for row in (rows.tolist() if rows is not None and is_known else range(len(marks)))]

    def _overlaps(self, matches: list[Match], table: Any, tensor: torch.Tensor) -> list[tuple[Match, Any, Any]]:
        found = collections.defaultdict(list)
        for match in matches:
            theirs = table(match.call)
            if theirs is None or theirs.is_floating_point() != tensor.is_floating_point():
                continue
            if match.rows_a is None and theirs.dim() != tensor.dim() and theirs.numel() == tensor.numel():
                theirs = theirs.reshape(tensor.shape)
            if way := overlap.overlap(match, theirs, tensor, max(self.ranks, len(self.steps)) > 1):
                found[overlap.name_of(way[1])].append((match, theirs[tuple(way[0])], tuple(way[1])))
                self.measures.rounding = max(self.measures.rounding, rounding_of(theirs), rounding_of(tensor))
        # Ranks of A that split a layer have the same samples, and other features.
        return [it[0] if len(it) == 1 else max(it, key=lambda one: overlap.likeness(one[1], tensor[one[2]])) for it in found.values()]

    def measure(self, phase: str, key: Key, place: Place, call: Call) -> Measure:
        is_input = key.leaf.startswith("input")
        parent = self.layers[key.module].parent
        # Forward, a module answers for its output and its parent for its input. Backward, it is the other way round.
        blamed = key.module if is_input == (phase == "backward") or parent is None else parent
        name = key.leaf + (f"#{key.call + 1}" if key.call else "")
        measure = self.measures.at(phase, key.module, name, blamed, call.order.get((phase, key), 0))
        measure.is_batch = phase == "forward" and is_input and key.module in place.outermost and parent is None
        measure.is_result = phase == "forward" and key.leaf.startswith("output") and key.module in place.outermost
        if blamed in place.modules and not measure.hint:
            measure.cause, measure.hint = hints.about_layer(
                self.layers[blamed], call.modes.get(blamed), place.modules[blamed]
            )
        return measure

    def value(self, current: Pass, key: Key, tensor: torch.Tensor, is_repeat: bool) -> torch.Tensor | None:
        place: Place = current.own
        is_float = tensor.is_floating_point()
        # Rounding may tip a whole number that the model computes.
        if not is_float and not (key.module in place.outermost and key.leaf.startswith("input")):
            return None
        matches = place.matches.get(key.module, [])
        if key.leaf == hints.ATTENTION_DROPOUT:
            self.measures.has_dropout |= bool(tensor)
            self.measures.has_attention_dropout |= bool(tensor)
            matches = [Match(it.call) for it in matches]
        elif not self.is_measured("forward", key, place):
            return self.unmeasured(tensor) if is_float else None
        found = self._overlaps(matches, lambda call: call.values.get(key), tensor)
        if not found and any(key in it.call.values for it in matches) and tensor.dim() > 0:
            self.measures.passed_over.add(f"`{key.module}`" if key.module else "the model")
        forced = tensor.clone() if found and is_float else None
        for match, theirs, index in found:
            if not is_repeat:
                measure = self.measure("forward", key, place, match.call)
                measure.is_exact = not is_float
                measure.add(theirs, tensor[index])
                if measure.is_batch and measure.distance and not measure.hint:
                    measure.hint = hints.about_input(match.call.values[key], tensor)
            if forced is not None:
                forced[index] = self.given(theirs.to(tensor))
        return forced

    def gradient(self, current: Pass, key: Key, tensor: torch.Tensor) -> torch.Tensor | None:
        place: Place = current.own
        number = place.backwards[key]
        place.backwards[key] += 1
        if not self.is_measured("backward", key, place):
            return self.unmeasured(tensor)
        matches = [it for it in place.matches.get(key.module, []) if not it.is_ambiguous]
        found = self._overlaps(matches, lambda call: next(iter(call.gradients.get(key, [])[number:]), None), tensor)
        forced = tensor.clone(memory_format=torch.contiguous_format) if found else None
        for match, theirs, index in found:
            # Layouts and loss scalers weigh a pass in their own ways. The weights' gradients show whether all adds up.
            if (id(match.call), number) not in place.scales and theirs.any():
                place.scales[id(match.call), number] = scale = _scale(theirs, tensor[index])
                self.measures.scales.append(scale)
            scaled = theirs.double() * place.scales.get((id(match.call), number), 1.0)
            self.measure("backward", key, place, match.call).add(scaled, tensor[index])
            if forced is not None:
                forced[index] = self.given(scaled.to(tensor))
        return forced

    def mask(self, current: Pass, key: Key, tensor: torch.Tensor, keeps: torch.Tensor) -> torch.Tensor | None:
        self.measures.has_dropout = True
        given = keeps.clone()
        for match in current.own.matches.get(key.module, []):
            theirs = match.call.values.get(key)
            may_be_split = max(self.ranks, len(self.steps)) > 1
            if theirs is not None and (way := overlap.overlap(match, theirs, tensor, may_be_split)):
                mask = match.call.values[key._replace(leaf=key.leaf + ".keeps")]
                given[tuple(way[1])] = mask[tuple(way[0])].to(given.device)
        self.measures.given_draws += not given.equal(keeps)
        return given

    def draw(self, signature: str, tensor: torch.Tensor) -> torch.Tensor | None:
        if self._seeks_start or not self.steps:
            return None
        drawn = self.steps[self.rank if self.rank < len(self.steps) else 0].draws.get(signature, [])
        self.drawn[signature] += 1
        if self.drawn[signature] > len(drawn) or (theirs := drawn[self.drawn[signature] - 1].to(tensor)).equal(tensor):
            return None
        self.measures.given_draws += 1
        self.measures.own_draws += (
            float(tensor.double().sum()) if self.number > 1 and len(self.steps) != self.ranks else 0
        )
        return theirs

    def finish(self, is_end: bool, *, is_skipped: bool = False) -> None:
        lone = (name for step in self.steps[:1] for name in step.weights if name not in self.partners.values())
        self.measures.unpaired.update(f"`{name}` of A" for name in lone if not is_skipped)
        self.measures.samples_of_a = {
            it for step in self.steps for call in step.calls for it in self._samples(call, None)
        }
        called = {name for step in self.steps for call in step.calls for name in call.modes}
        result = {
            "ranks": self.ranks,
            "ranks_of_a": len(self.steps),
            "is_end": is_end,
            "a_has_ended": not self.steps or self.steps[0].is_end,
            "is_skipped": is_skipped,
            "is_compiled": self.is_compiled,
            "is_port": self.is_port,
            "lone_modules": sorted(called - {module for _, module, _ in self.measures.by_place}),
        }
        exchange.write_result(self.number, self.rank, result | self.measures.as_json())
        self.measures, self._steps, self._used, self.drawn = Measures(), None, set(), collections.Counter()


def owner_of(name: str) -> str:
    return name[: max(name.rfind("."), name.rfind("/") + 1)]


def _scale(a: torch.Tensor, b: torch.Tensor) -> float:
    x, y = a.double().flatten(), b.cpu().double().flatten()
    scale = float(x @ y / (x @ x))
    return 1.0 if not 0 < scale < float("inf") or abs(scale - 1) < rounding_of(b) else scale
