"""Turns the moments that the hooks find into events of the state machine."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from repro_audit._core import process, values
from repro_audit._core.looking import is_tensor
from repro_audit._core.recording import Recording
from repro_audit._native import Channel, Step
from repro_audit._torch import runtime
from repro_audit._torch.inputs import Inputs, is_data
from repro_audit._torch.model import Model, mode_of
from repro_audit._torch.models import Models
from repro_audit._torch.modules import census, has_parameters, parameters_in, unwrapped
from repro_audit._torch.optimizers import SeenOptimizer, implementation
from repro_audit._torch.untrained import UntrainedModels

# Each is told of a recording that runs a model and has no log yet, and may name its stream.
before_opening: list[Callable[[Recording], None]] = []


def adapter_of(recording: Recording) -> "Adapter":
    return recording.adapter if isinstance(recording.adapter, Adapter) else Adapter(recording)


class Adapter:
    def __init__(self, recording: Recording) -> None:
        recording.adapter = self
        self._recording = recording
        self.training, self.writer = recording.training, recording.writer
        self.models = Models(self.training)
        self.runtime = runtime.Runtime(recording)
        self.inputs: Inputs = Inputs(self.writer, self.runtime)
        self.has_optimizer = False
        self.ran_models = False
        self._optimizers: dict[int, SeenOptimizer] = {}  # by the optimizer's id
        self._untrained = UntrainedModels(self.models)
        self._evaluated: set[tuple[int, bool]] = set()  # in this step: modules by id, and whether in training mode
        self._called: nn.Module | None = None  # while the models of new parameters are looked for
        self._calls_parts = False  # the last call of this pass was of a part of a model, as `model.forward` makes them

    # What the state machine asks.

    def look_at_models(self) -> None:
        self.models.look()
        if not self.writer.begun:
            self._note_joined(self.models.all)

    def find_models(self, parameters: list[torch.Tensor]) -> None:
        self._note_joined(self.models.adopt_holders(parameters, self._called))

    def autocast(self) -> str:
        return runtime.autocast_state()

    # Objects appear.

    def hand_down(self, child: Recording) -> None:
        for seen in self._optimizers.values():
            if (optimizer := seen.get()) is not None:
                adapter_of(child).add_optimizer(optimizer).schedulers = seen.schedulers

    def add_optimizer(self, optimizer: Optimizer) -> SeenOptimizer:
        seen = self._optimizers.get(id(optimizer))
        if seen is None or seen.get() is not optimizer:
            self._optimizers = {key: old for key, old in self._optimizers.items() if old.get() is not None}
            seen = self._optimizers[id(optimizer)] = SeenOptimizer(optimizer)
            seen.id = self.training.add_optimizer(seen)
            self.has_optimizer = True
        return seen

    def on_optimizer_changed(self, optimizer: Optimizer) -> None:
        self.on_set_up()
        self.training.optimizer_changed(self.add_optimizer(optimizer).id)

    def on_set_up(self, _: object = None) -> None:
        if self.training.set_up():
            self.models.drop(model for model in self.models.all if not model.watched)

    def watch(self, thing: nn.Module | torch.Tensor, name: str | None) -> None:
        self.models.follow_changes()
        thing = unwrapped(thing) if isinstance(thing, nn.Module) else thing
        model = self.models.of_module(thing) if isinstance(thing, nn.Module) else self.models.owner(thing)
        model = model or self._adopt(thing, name or "")
        model.watched = True
        self.training.watch(model.id)

    def _adopt(self, thing: nn.Module | torch.Tensor, name: str = "") -> Model:
        model = self.models.adopt(thing, name)
        self._note_joined([model])
        return model

    def _note_joined(self, models: Iterable[Model]) -> None:
        self._untrained.forget_adopted()
        for tensor in (tensor for model in models for tables in model.tables for _, tensor in tables.weights.items()):
            if tensor is not None:
                self.runtime.note_device(tensor)

    def _find_optimized(self, called: nn.Module | None) -> None:
        self.models.follow_changes()
        if self.training.has_new_parameters:
            self.models.retire(self.models.dropped_tensors())
            self._called = called
            try:
                self.training.find_optimized_models()
            finally:
                self._called = None

    # A step.

    def _forget_modes(self) -> None:
        self._calls_parts = False
        for model in self.models.all:
            model.forget_mode()

    def _forward(self) -> None:
        self.training.forward()
        self.runtime.on_forward()

    def enter_pass(self) -> None:
        self._find_optimized(None)
        self._forget_modes()
        self._forward()

    def on_call(self, module: nn.Module, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> None:
        """A call with gradients on, of a module that no other has called."""
        compiled = "_orig_mod" in module._modules or module._compiled_call_impl is not None
        module = unwrapped(module)
        leaves = values.batch_leaves(arguments, keywords)
        inputs = [value for _, value in leaves if is_tensor(value)]
        if not has_parameters(module):
            if any(tensor.requires_grad for tensor in inputs):
                self.on_targets(inputs)
            return
        self.runtime.compiled |= compiled
        self._on_model_run()
        self._find_optimized(module)
        model = self.models.of_module(module)
        if model is None and any(self.models.owner(tensor) is None for tensor in parameters_in(module)):
            self.models.refresh_for(module)
            model = self.models.of_module(module) or self._adopt(module)
        # Reading all of a large model's mode at the call of each of its parts would take quadratic time.
        if model is not None and model.root() is not module and self._calls_parts:
            model.check_mode(module)
        else:
            self._forget_modes()
        self._calls_parts = model is not None and model.root() is not module
        # A part of a model that is given only activations continues the forward.
        is_new = not self.training.is_in_step or not inputs or any(map(is_data, inputs))
        if is_new and not self.inputs.are_named:
            self._forward()
        for running in [model] if model is not None else self.models.owners(parameters_in(module)):
            self.training.model_runs(running.id)
        if is_new and not self.inputs.are_named:
            self.inputs.record(leaves, len(arguments))

    def _on_model_run(self) -> None:
        self.ran_models = True
        if not self.writer.is_open and runtime.rank_and_world() is None:
            for listener in before_opening:
                listener(self._recording)

    def on_targets(self, tensors: Iterable[Any]) -> None:
        if self.training.is_in_step and not self.inputs.are_named:
            self.inputs.record_targets(tensors)

    def on_output(self, module: nn.Module, output: object) -> None:
        self.inputs.end_pass()
        if not has_parameters(module):
            return
        self._on_model_run()
        if (id(module), module.training) not in self._evaluated:
            self._evaluated.add((id(module), module.training))
            self.writer.current().lead("evaluation_mode", mode_of(unwrapped(module)).encode())
            if self.writer.steps:
                self.models.follow_changes()
                self._untrained.look_among([module])
        for name, value in values.seen_leaves("output", output):
            if value is values.UNREAD or (is_tensor(value) and not value.is_meta):
                values.record_leaf(self.writer.current(), Channel.output, name, value)

    def on_backward(self, losses: Iterable[Any] = ()) -> None:
        # A function of the parameters alone calls no module, and one inside a compiled function is not seen.
        if not self.training.is_in_step:
            self.enter_pass()
        self.inputs.end_pass()
        self._calls_parts = False
        process.note_training_thread()
        self._on_model_run()
        if not self.writer.is_open and (place := runtime.rank_and_world()):
            self.writer.suggest_role(f"rank{place[0]}")
        self.training.backward()
        for loss in filter(is_tensor, losses):
            self.writer.current().tensor(Channel.loss, "loss", loss)

    def after_backward(self) -> None:
        # With no optimizer to say when, the gradients of a hand-written update are taken here.
        if self.inputs.are_named and not self.has_optimizer:
            self.training.gradients_by_hand()

    def record_environment(self) -> Step:
        return self.runtime.record()

    def before_update(self, optimizer: Optimizer, scaler: Mapping[str, object]) -> None:
        seen = self.add_optimizer(optimizer)
        seen.scaler = scaler
        self.models.follow_changes(thoroughly=True)
        self.on_backward()
        self._forget_modes()
        self.training.before_update(seen.id, bool(scaler.get("skipped")))
        self.runtime.record().environment("optimizer_kernel", implementation(optimizer))

    def after_update(self, optimizer: Optimizer, inner: Iterable[Optimizer] = ()) -> None:
        """`inner` are the optimizers to which this one has passed the update on."""
        self._before_commit()
        self.training.after_update(self.add_optimizer(optimizer).id, [SeenOptimizer(other) for other in inner])
        self._after_commit()

    def update_by_hand(self) -> None:
        self.models.follow_changes(thoroughly=True)
        self.on_backward()
        self.runtime.record()
        self._before_commit()
        self.training.update_by_hand()
        self._after_commit()

    def _before_commit(self) -> None:
        self.models.follow_changes()
        if not self.writer.steps:
            self._untrained.look_among(census.modules())

    def _after_commit(self) -> None:
        self._evaluated.clear()
        self.models.retire([model for model in self.models.dropped_tensors() if not model.watched])

    def end(self) -> None:
        self.models.follow_changes()
        if self.writer.steps:
            self.training.models_changed()
            self._untrained.forget_adopted()
            self._untrained.look_among(census.modules())
        if names := self._untrained.names():
            self.writer.current().lead("unrecorded_models", names.encode())
        self.training.end()
        self.models.drop(self.models.all)
