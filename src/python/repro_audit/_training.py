"""What is recorded at each moment of PyTorch training. The hooks find the moments."""

import contextlib
import dataclasses
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim import Optimizer

from repro_audit import _generators, _optimizers, _pools, _process, _runtime, _values
from repro_audit._bystanders import Bystanders
from repro_audit._looking import is_tensor
from repro_audit._model import Model, mode_of
from repro_audit._models import Entry, Models
from repro_audit._modules import census, has_parameters, parameters_in, unwrapped
from repro_audit._native import Channel, Role, Step
from repro_audit._tensors import UnreadableError, describe, gradient_of, record_tensor

if TYPE_CHECKING:
    from repro_audit._session import Session


@dataclasses.dataclass
class _Update:
    count: int
    is_full: bool  # false where --every passes over it


def _is_data(value: Any) -> bool:
    return is_tensor(value) and value.grad_fn is None


def _record_entries(step: Step, entries: Iterable[Entry]) -> None:
    for channel, name, tensor, role in entries:
        record_tensor(step, channel, name, tensor, role)


class Training:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self.stream = session.stream
        self.models = Models(self._keep_final_state, self._forget_name)
        self.optimizers = _optimizers.Optimizers()
        self.loader: dict[str, str] = {}
        self.explicit_batch = False  # the program has named the batch, so forwards don't
        self.ran_models = False
        self._devices: list[torch.device] = []
        self._bystanders = Bystanders(self.models)
        self._evaluated: set[tuple[int, bool]] = set()  # in this step: modules by id, and whether in training mode
        self._new_parameters = False
        self._compiled = False
        self._environment: object = None
        self._forward_in_step = False
        self._inputs = 0
        self._taken: list[weakref.ref[torch.Tensor]] = []
        self._calls_parts = False  # the last call of this pass was of a part of a model, as `model.forward` makes them
        self._loader_in_use: dict[str, str] = {}
        self._update: _Update | None = None
        self._by_hand = 0
        self._watch_generator("torch.cpu", torch.default_generator)

    def inherit(self, parent: "Training") -> None:
        for known, optimizer in parent.optimizers.living():
            self.add_optimizer(optimizer).schedulers = known.schedulers

    def add_optimizer(self, optimizer: Optimizer) -> _optimizers.Known:
        self._new_parameters = True
        return self.optimizers.add(optimizer)

    def on_set_up(self) -> None:
        """An optimizer is made or a checkpoint loaded. A forward before that, with no backward, only found shapes."""
        if self.stream.rewind():
            self.models.forget_unwatched()
            self._new_parameters, self._forward_in_step = True, False
            for known, _ in self.optimizers.living():
                known.in_initial_state = False

    def watch(self, thing: nn.Module | torch.Tensor, name: str | None) -> None:
        self.models.follow_changes()
        if isinstance(thing, nn.Module):
            model = self.models.of_module(unwrapped(thing)) or self._joined(self.models.adopt(unwrapped(thing), name))
        else:
            model = self.models.owner(thing) or self._joined(self.models.adopt_tensor(thing, name))
        model.watched = True

    def _watch_generator(self, name: str, generator: torch.Generator) -> None:
        self._session.generators.setdefault(name, lambda step, key: _generators.record_torch(step, key, generator))

    def _note_device(self, tensor: torch.Tensor) -> None:
        """Asking for a device's generator starts that device, so it waits until a tensor has been seen there."""
        if tensor.is_cpu or tensor.is_meta or tensor.device in self._devices:
            return
        if generator := _runtime.default_generator(tensor.device):
            # Numbered by first use and not by index, so that runs on different cards pair.
            number = f".{len(self._devices)}" if self._devices else ""
            self._watch_generator(f"torch.{tensor.device.type}{number}", generator)
        self._devices.append(tensor.device)

    def _joined(self, model: Model) -> Model:
        self._bystanders.forget_adopted()
        for tables in model.tables:
            for _, tensor in tables.weights.items():
                if tensor is not None:
                    self._note_device(tensor)
        if self.stream.begun and self.stream.steps == 0:
            _record_entries(self.stream.initial(), self.models.state([model], everything=True))
        return model

    def _adopt(self, known: _optimizers.Known, parameters: list[torch.Tensor], called: nn.Module | None) -> None:
        """Until `vouched_for` is cleared, these keep their names also while a module holds others in their places."""
        before, known.parameter_ids = known.parameter_ids, set(map(id, parameters))
        self.models.vouched_for = before & known.parameter_ids
        for model in self.models.adopt_holders(parameters, called):
            self._joined(model)

    def _forget_name(self, name: str) -> None:
        if self.stream.recording and self.stream.begun:
            self.stream.forget_weight(name)
            self.stream.current().lead(f"dropped.{name}", b"")

    def _keep_final_state(self, model: Model) -> None:
        """The collector decides when this runs, so the final state goes to the end record and not to a step."""
        if self.stream.recording and self.stream.begun and not self._session.gathered:
            with _process.shield():
                for channel, name, tensor, role in self.models.state([model], everything=True, final=True):
                    # The steps have said so where a tensor cannot be read.
                    with contextlib.suppress(UnreadableError, RuntimeError, TypeError):
                        self.stream.keep_for_end(channel, name, describe(tensor), role)

    def _record_mode(self, model: Model) -> None:
        if not model.mode_taken and (mode := model.mode()) is not None:
            model.mode_taken = True
            self.stream.current().text(Channel.setting, model.prefix + "mode", mode.encode())

    def _record_initial_state(self, known: _optimizers.Known, optimizer: Optimizer) -> None:
        if self.stream.steps == 0 and not known.in_initial_state:
            known.in_initial_state = True
            known.starts_lazily = any(map(nn.parameter.is_lazy, _optimizers.parameters_of(optimizer)))
            _optimizers.record_state(self.stream.initial(), optimizer, self.models)

    def _adopt_optimized(self, called: nn.Module | None) -> None:
        # Not when the optimizer is made: the program may build the whole model only after a part of it.
        if self._new_parameters:
            self._new_parameters = False
            self.models.retire(self.models.dropped_tensors())
            for known, optimizer in self.optimizers.living():
                self._adopt(known, _optimizers.parameters_of(optimizer), called)
            self.models.vouched_for = set()

    def _forget_modes(self) -> None:
        self._calls_parts = False
        for model in self.models.all:
            model.forget_mode()

    def enter_pass(self) -> None:
        self.models.follow_changes()
        self._forget_modes()
        self._enter_forward()

    def _enter_forward(self) -> None:
        self._adopt_optimized(None)
        if not self.stream.begun:
            self.models.refresh()
            for model in self.models.all:
                self._joined(model)
            self.stream.mark()
            self._session.record_generators(self.stream.initial())
            _record_entries(self.stream.initial(), self.models.state(self.models.all, everything=True))
            self.stream.begin()
            for known, optimizer in self.optimizers.living():
                self._record_initial_state(known, optimizer)
        step = self.stream.current()
        # Leads are slow to read, and once a step is enough for evidence.
        self._session.record_generators(step, leads=not self._forward_in_step)
        for model in self.models.all:
            model.mode_taken = False
            if model.watched:
                self._record_mode(model)
        step.text(Channel.setting, "autocast", _runtime.autocast_state().encode())
        self._forward_in_step = True
        self._loader_in_use = self.loader

    def _record_input(self, name: str, value: Any) -> None:
        if is_tensor(value):
            self._note_device(value)
            if not isinstance(value, nn.Parameter):
                self._taken.append(weakref.ref(value))
        _values.record_seen(self.stream.current(), Channel.batch, name, value)

    def record_batch(self, leaves: list[tuple[str, Any]], positional: int) -> None:
        self._inputs, self._taken = positional, []
        for name, value in leaves:
            if value is not None and (_is_data(value) or not is_tensor(value)):
                self._record_input(name, value)

    def on_call(self, module: nn.Module, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> None:
        """A call with gradients on, of a module that no other has called."""
        compiled = "_orig_mod" in module._modules or module._compiled_call_impl is not None
        module = unwrapped(module)
        leaves = _values.batch_leaves(arguments, keywords)
        inputs = [value for _, value in leaves if is_tensor(value)]
        if not has_parameters(module):
            if any(tensor.requires_grad for tensor in inputs):
                self.on_targets(inputs)
            return
        self._compiled = self._compiled or compiled
        self._on_model_run()
        self.models.follow_changes()
        self._adopt_optimized(module)
        model = self.models.of_module(module)
        if model is None and any(self.models.owner(tensor) is None for tensor in parameters_in(module)):
            self.models.refresh_for(module)
            model = self.models.of_module(module) or self._joined(self.models.adopt(module))
        # Reading all of a large model's mode at the call of each of its parts would take quadratic time.
        if model is not None and model.root() is not module and self._calls_parts:
            model.check_mode(module)
        else:
            self._forget_modes()
        self._calls_parts = model is not None and model.root() is not module
        # A part of a model that is given only activations continues the forward.
        is_new = not self._forward_in_step or not inputs or any(_is_data(tensor) for tensor in inputs)
        if is_new and not self.explicit_batch:
            self._enter_forward()
        for running in [model] if model is not None else self.models.owners(parameters_in(module)):
            running.active = True
            self._record_mode(running)
        if is_new and not self.explicit_batch:
            self.record_batch(leaves, len(arguments))

    def _on_model_run(self) -> None:
        self.ran_models = True
        if not self.stream.is_open and _runtime.rank_and_world() is None:
            _pools.follow_task(self._session)

    def on_targets(self, tensors: Iterable[Any]) -> None:
        """What a loss function compares with. Targets are numbered on from the inputs."""
        if not self._forward_in_step or self.explicit_batch:
            return
        for tensor in tensors:
            if is_tensor(tensor) and not tensor.requires_grad and all(tensor is not taken() for taken in self._taken):
                self._record_input(f"input.{self._inputs}", tensor)
                self._inputs += 1

    def on_output(self, module: nn.Module, output: object) -> None:
        self._taken = []
        if has_parameters(module):
            self._on_model_run()
            if (id(module), module.training) not in self._evaluated:
                self._evaluated.add((id(module), module.training))
                self.stream.current().lead("evaluation_mode", mode_of(unwrapped(module)).encode())
                if self.stream.steps:
                    self.models.follow_changes()
                    self._bystanders.look_among([module])
            for name, value in _values.seen_leaves("output", output):
                if value is _values.UNREAD or (is_tensor(value) and not value.is_meta):
                    _values.record_leaf(self.stream.current(), Channel.output, name, value)

    def ensure_forward(self) -> None:
        """A function of the parameters alone calls no module, and one inside a compiled function is not seen."""
        if not self._forward_in_step:
            self.enter_pass()
        self._taken, self._calls_parts = [], False
        _process.note_training_thread()
        self._on_model_run()
        if not self.stream.is_open:
            if place := _runtime.rank_and_world():
                self.stream.suggest_role(f"rank{place[0]}")
            self.stream.open_or_stop()

    def on_backward(self, losses: Iterable[Any]) -> None:
        self.ensure_forward()
        for loss in losses:
            if is_tensor(loss):
                record_tensor(self.stream.current(), Channel.loss, "loss", loss)

    def record_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        step = self.stream.current()
        for parameter in parameters:
            name, gradient = self.models.name(parameter), gradient_of(parameter)
            if name is not None and gradient is not None:
                record_tensor(step, Channel.gradient, name, gradient)

    def record_hand_gradients(self) -> None:
        if self.stream.begin_update(self._by_hand + 1):
            weights = (tables.weights for model in self.models.all for tables in model.tables)
            self.record_gradients({id(t): t for table in weights for _, t in table.items() if t is not None}.values())

    def record_environment(self) -> Step:
        if not self.stream.steps:
            self._session.record_environment()
        step = self.stream.current() if self.stream.steps else self.stream.initial()
        state = _runtime.changeable_state(), len(self._devices), self._compiled, self._loader_in_use
        if state != self._environment or not self.stream.steps:
            self._environment = state
            _runtime.record_runtime(step, self._devices)
            step.environment("compiled", "on" if self._compiled else "off")
            for key, value in self._loader_in_use.items():
                step.environment(key, value)
        return step

    def _record_first_values(self, parameters: list[torch.Tensor]) -> None:
        """For those that step 0 lacks. These are leads, since a resumed run may have the same ones in its step 0."""
        for parameter in parameters:
            name = f"first_value.{self.models.name(parameter)}"
            record_tensor(self.stream.current(), Channel.setting, name, parameter, Role.lead)

    def before_update(self, optimizer: Optimizer, scaler: Mapping[str, object]) -> None:
        known = self.optimizers.add(optimizer)
        parameters = _optimizers.parameters_of(optimizer)
        self.models.follow_changes(thoroughly=True)
        self._adopt(known, parameters, None)
        vouched_for = self.models.vouched_for
        self.ensure_forward()
        self.models.vouched_for = vouched_for
        self._forget_modes()
        for model in self.models.owners(parameters):
            model.active = True
            self._record_mode(model)
        self._record_initial_state(known, optimizer)
        if not known.updates and (self.stream.steps or known.starts_lazily):
            self._record_first_values(parameters)
        self.record_environment().environment("optimizer_kernel", _optimizers.implementation(optimizer))
        step = self.stream.current()
        _optimizers.record_hyperparameters(step, optimizer)
        _optimizers.record_schedulers(step, known)
        for key, value in scaler.items():
            _values.record_leaf(step, Channel.setting, "scaler." + key.lstrip("_"), value)
        coming = 1 + _optimizers.count_of(optimizer, known)
        known.count = coming - bool(scaler.get("skipped"))
        self._update = _Update(coming, self.stream.begin_update(coming))
        if self._update.is_full:
            self.record_gradients(parameters)

    def after_update(self, optimizer: Optimizer, inner: Iterable[Optimizer] = ()) -> None:
        """`inner` are the optimizers to which this one has passed the update on."""
        if self._update is None:
            return
        update, self._update = self._update, None
        known = self.optimizers.add(optimizer)
        known.updates += 1
        known.last_step = self.stream.steps + 1
        self._commit(known.index, update, [optimizer, *inner])

    def update_by_hand(self) -> None:
        self.models.follow_changes(thoroughly=True)
        self.ensure_forward()
        self.record_environment()
        self._by_hand += 1
        self._commit(0, _Update(self._by_hand, self.stream.begin_update(self._by_hand)), [])

    def _commit(self, index: int, update: _Update, optimizers: list[Optimizer]) -> None:
        step = self.stream.current()
        self._session.record_generators(step, leads=False)
        self.models.follow_changes()
        if update.is_full:
            active = [model for model in self.models.all if model.watched or model.active]
            _record_entries(step, self.models.state(active, everything=self.stream.full_detail))
            # Only the optimizer that stepped, so that a step's entries don't depend on how the run got there.
            done: set[int] = set()
            for optimizer in optimizers:
                _optimizers.record_state(step, optimizer, self.models, done)
        for model in self.models.all:
            model.active = False
        self.models.vouched_for = set()
        if not self.stream.steps:
            self._bystanders.look_among(census.modules())
        self._forward_in_step = False
        self._evaluated.clear()
        self.stream.commit(index, update.count)
        self.models.retire([model for model in self.models.dropped_tensors() if not model.watched])

    def record_end(self) -> None:
        step = self.stream.current()
        self.models.follow_changes()
        self.models.refresh()
        self._bystanders.forget_adopted()
        if self.stream.steps:
            self._bystanders.look_among(census.modules())
        if names := self._bystanders.names():
            step.lead("unrecorded_models", names.encode())
        _record_entries(step, self.models.state(self.models.all, everything=True, final=True))
        done: set[int] = set()
        for known, optimizer in sorted(self.optimizers.living(), key=lambda item: -item[0].last_step):
            if known.updates:
                _optimizers.record_state(step, optimizer, self.models, done)
        self.models.drop(self.models.all)
