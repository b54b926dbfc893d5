"""Recording keeps nothing of the program alive, and still has the final state of what dies."""

import _thread
import copy
import functools
import gc
import os
import signal
import weakref

import pytest
import torch
from support import entries, outcome
from tiny import start, train
from torch import nn

from repro_audit import Recorder
from repro_audit._torch.model import Model


class Hooked(nn.Sequential):
    def clip(self, gradient):
        return gradient.clamp(-1, 1)


def memory_of(tensor):
    """Unlike a weak reference to the tensor, this lives for as long as the memory does."""
    return torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())


@pytest.mark.parametrize(
    "tie",
    [
        lambda model: model[0].weight.register_hook(model.clip),
        lambda model: setattr(model[0].weight, "owner", model),
        lambda model: model[1].register_forward_hook(lambda *_: model and None),
    ],
)
def test_a_model_that_its_own_tensors_or_parts_refer_to_is_freed_and_its_final_state_counts(tie):
    for log, factor in (("a.h5", 2), ("b.h5", 3)):
        with Recorder(log):
            model = Hooked(*start()[0])
            tie(model)
            train(model, torch.optim.Adam(model.parameters()), 1)
            gc.collect()
            train(model, torch.optim.Adam(model.parameters()), 1)
            model[1].weight.data = model[1].weight.data * factor
            memory = [memory_of(weight) for weight in model.parameters()]
            del model
            gc.collect()
            assert all(it.expired() for it in memory)
    assert outcome("a.h5", "b.h5") == "end weight 1.weight"
    assert len(entries("a.h5", 2, "weight")) == len(entries("a.h5", 3, "weight")) == 4


def test_a_stopped_recording_that_is_collected_does_not_stop_the_next(request):
    request.addfinalizer(gc.enable)
    gc.disable()
    with pytest.MonkeyPatch.context() as patch, Recorder("stopped.h5"):
        stopped, teacher = start(), nn.Linear(2, 2)
        train(*stopped, 1)
        patch.setattr(Model, "mode", lambda _: 1 / 0)
        train(*stopped, 1)
    with Recorder("a.h5"):
        train(*(own := start()), 1)
        gc.collect()
        train(*own, 1)
    assert (outcome("stopped.h5", "stopped.h5"), outcome("a.h5", "a.h5")) == ("inconclusive", "identical")
    assert "teacher/weight" in entries("stopped.h5", 1, "weight") and teacher.training


@pytest.mark.parametrize("hooked", [False, True])
def test_a_bare_tensor_is_freed_and_its_final_state_counts(hooked):
    for log, factor in (("a.h5", 2), ("b.h5", 3)):
        with Recorder(log):
            point = torch.ones(2, requires_grad=True)
            if hooked:
                point.register_hook(lambda gradient, point=point: gradient)
            point.sum().backward()
            torch.optim.SGD([point]).step()
            gc.collect()
            point.data = point.data * factor
            memory = memory_of(point)
            del point
            gc.collect()
            assert memory.expired()
    assert outcome("a.h5", "b.h5") == "end weight parameter0"


@pytest.mark.parametrize(
    "replace",
    [
        lambda model: delattr(model[1], "weight"),
        lambda model: model.pop(1),
        lambda model: model.add_module("1", nn.Linear(4, 1)),
        lambda model: model.to("meta"),
        lambda model: model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True),
    ],
)
def test_a_replaced_weight_is_freed_at_once(replace):
    # An optimizer's first use imports much, and leaves frames behind that only the collector frees.
    train(*start(), 1)
    with Recorder("a.h5"):
        model, optimizer = start()
        train(model, optimizer, 1)
        memory = memory_of(model[1].weight)
        del optimizer
        replace(model)
        assert memory.expired()


def test_a_part_that_is_taken_out_leaves_the_log_whenever_it_dies():
    for log, kept in (("a.h5", []), ("b.h5", None)):
        with Recorder(log):
            model, _ = start()
            train(model, torch.optim.SGD(model.parameters()), 1)
            optimizer = torch.optim.SGD(model[0].parameters())
            train(model, optimizer, 1)
            if kept is not None:
                kept.append(model[1])
            del model[1]
            train(model, optimizer, 1)
    assert list(entries("a.h5", 3, "weight")) == ["0.weight", "0.bias"]
    assert outcome("a.h5", "b.h5") == "identical"


def test_neither_a_step_that_raises_nor_a_forward_without_a_backward_keeps_anything():
    with Recorder("a.h5"):
        model, optimizer = start()
        train(model, optimizer, 1)
        model(x := torch.ones(4))
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        gone = [weakref.ref(thing) for thing in (optimizer, x)]
        del optimizer, x
        gc.collect()
        assert [reference() for reference in gone] == [None, None]


def test_weights_can_still_be_swapped_in_place():
    with Recorder("a.h5"):
        model, optimizer = start()
        train(model, optimizer, 1)
        gc.collect()
        torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.ones(4, 4)))
        train(model, optimizer, 1)
    assert outcome("a.h5", "a.h5") == "identical"


def test_a_ctrl_c_during_a_collection_reaches_the_program_and_the_recording_goes_on():
    class Ringing:
        # No Python code runs between this and our own finalizer.
        __del__ = staticmethod(functools.partial(_thread.interrupt_main, signal.SIGINT))

    with Recorder("a.h5"):
        model, optimizer = start()
        train(model, optimizer, 1)
        gc.collect()
        with pytest.raises(KeyboardInterrupt):
            ringing = Ringing()
            ringing.cycle = ringing
            del ringing
            gc.collect()
            os.getpid()
        train(model, optimizer, 1)
    assert len(entries("a.h5", 2, "weight")) == 4
