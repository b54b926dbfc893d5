"""Imports torch for an image, and keeps it out of sight until the program imports it.

So a `sitecustomize` still runs first, and its import hooks still see each module of STAGES arrive.
"""

import ctypes
import gc
import importlib
import io
import itertools
import os
import site
import sys
from importlib.machinery import PathFinder

# In the order of their import, each with the earlier ones that it imports.
STAGES = {"numpy": [], "numpy.random": ["numpy"], "torch": ["numpy"], "torch._dynamo": ["torch", "numpy.random"]}

PROCESS = ctypes.PyDLL(None)
hidden = {}  # for each stage, its modules by name
started_with = {}


class Loaded(ctypes.Structure):
    """The start of the loader's `link_map`."""

    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def rename_extension(torch_c, name):
    """While torch is hidden, it is not among the process's libraries either."""
    Loaded.from_address(ctypes.CDLL(torch_c.__file__)._handle).name = os.fsencode(name)


def owner_of(name):
    package, _, attribute = name.rpartition(".")
    return vars(sys.modules[package]) if package in sys.modules else {}, attribute


def hide(modules):
    for name in modules:
        del sys.modules[name]
    for name, module in modules.items():
        names, attribute = owner_of(name)
        if names.get(attribute) is module:
            del names[attribute]


def reveal(stage):
    if stage == "torch" and PROCESS.warm_variables_key() != started_with["key"]:
        raise RuntimeError("the program has set a variable that torch reads at its import. Mark this test `fresh`.")
    modules = hidden.pop(stage)
    for earlier in STAGES[stage]:
        importlib.import_module(earlier)
    for name, module in modules.items():
        names, attribute = owner_of(name)
        names.setdefault(attribute, module)
    sys.modules.update(modules)
    if stage == "torch":
        rename_extension(modules["torch._C"], modules["torch._C"].__file__)


class Loader:
    def __init__(self, stage, module):
        self.stage, self.module, self.spec = stage, module, module.__spec__

    def create_module(self, _):
        return self.module

    def exec_module(self, module):
        module.__spec__, module.__loader__ = self.spec, self.spec.loader
        if module.__name__ == self.stage:
            reveal(self.stage)
        else:
            importlib.import_module(self.stage)


class Finder:
    def find_spec(self, name, path=None, target=None):
        stage = next((it for it, modules in hidden.items() if name in modules), None)
        spec = stage and PathFinder.find_spec(name, path)
        if not spec or not spec.origin or not os.path.samefile(spec.origin, hidden[stage][name].__file__):
            return None
        spec.loader = Loader(stage, hidden[stage][name])
        return spec


def prepare():
    sys.path.remove(os.path.dirname(__file__))
    del sys.modules[__name__]
    for stage in STAGES:
        earlier = set(sys.modules)
        importlib.import_module(stage)
        new = {name: module for name, module in sys.modules.items() if name not in earlier}
        hidden[stage] = {name: module for name, module in new.items() if name.partition(".")[0] in STAGES}
    rename_extension(sys.modules["torch._C"], "")
    for modules in reversed(hidden.values()):
        hide(modules)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())
    started_with["library"] = sys._stdlib_dir
    # As before a fork: a collection would otherwise copy every page that holds one of torch's objects.
    gc.collect()
    gc.freeze()


def read_variables():
    variables = ctypes.POINTER(ctypes.c_char_p).in_dll(PROCESS, "environ")
    os.environ._data.clear()
    os.environ._data.update(it.partition(b"=")[::2] for it in itertools.takewhile(bool, variables))
    started_with["key"] = PROCESS.warm_variables_key()


def begin():
    """Does what Python and the imports would have done in another way in this process."""
    read_variables()
    sys._stdlib_dir = started_with["library"]
    sys.modules["multiprocessing.process"].ORIGINAL_DIR = os.getcwd()
    hidden["numpy.random"]["numpy.random"].seed()
    hidden["torch"]["torch"].default_generator.seed()
    if sys.orig_argv[1] == "-u":
        sys.stdout = sys.__stdout__ = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), write_through=True)
    if path := os.environ.get("PYTHONPATH"):
        sys.path[:0] = dict.fromkeys(map(os.path.abspath, path.split(os.pathsep)))
    site.execsitecustomize()
