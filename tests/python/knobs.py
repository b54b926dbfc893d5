"""Runs a program twice in this process, with two values of a knob, and compares."""

import torch
from support import outcome

import repro_audit
from repro_audit import Recorder

X = torch.arange(32.0).reshape(8, 4) / 32


def compared(program, *knobs):
    for log, knob in zip(("a.h5", "b.h5"), knobs):
        with Recorder(log, force=True):
            program(knob)
    return repro_audit.diff("a.h5", "b.h5")


def place(program):
    """Where the knob first shows. With the same knob, the runs must be identical."""
    assert compared(program, 0.5, 0.5).identical
    compared(program, 0.5, 0.25)
    return outcome("a.h5", "b.h5")


def blend(means, model, share):
    for mean, weight in zip(means, model.parameters()):
        mean.data.lerp_(weight.data, share)
