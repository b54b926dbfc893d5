"""Spares a short program most of the time that it spends on imports."""

import atexit
import gc
import importlib
import os
import sys
import types

# A third of it goes on looking for garbage among torch's modules.
gc.set_threshold(200_000)
atexit.register(gc.freeze)


def is_installed(path):
    return type(path) is str and path.startswith(sys.prefix) and path.endswith(".py")


# Importing torch has `inspect` resolve the path of each module. In a rerun, each part of each path stops the process.
resolved = os.path.realpath
os.path.realpath = lambda path, **options: path if is_installed(path) else resolved(path, **options)


def from_the_real_compiler(name):
    if name.startswith("__") and name != "__path__":
        raise AttributeError(name)
    if sys.modules[PLACEHOLDER.__name__] is PLACEHOLDER:
        del sys.modules[PLACEHOLDER.__name__]
        importlib.import_module("torch._meta_registrations")
    return getattr(importlib.import_module(PLACEHOLDER.__name__), name)


# Optimizers import the compiler only to turn it off, which takes as long as importing torch.
PLACEHOLDER = types.ModuleType("torch._dynamo")
PLACEHOLDER.disable = lambda function=None, *_, **__: function or (lambda it: it)
PLACEHOLDER.graph_break = lambda: None
PLACEHOLDER.__getattr__ = from_the_real_compiler
if "TESTS_DEFER_COMPILER" in os.environ:
    sys.modules[PLACEHOLDER.__name__] = PLACEHOLDER


class WithoutShapeRules:
    """A third of importing torch goes on the compiler's rules for the shapes of results, which come next after this."""

    def find_spec(self, name, *_):
        if name == "torch.distributed._meta_registrations":
            torch = sys.modules["torch"]
            torch._meta_registrations = None
            # Their import also does this.
            torch._C._set_generator_metaclass(importlib.import_module("torch._custom_class_base").CustomClassBaseMeta)


if os.environ.get("TESTS_DEFER_SHAPE_RULES") == "1":
    sys.meta_path.insert(0, WithoutShapeRules())
