"""Record PyTorch training runs, and find where two of them first differ."""

from repro_audit import _native
from repro_audit._check import assert_equivalent, assert_reproducible, assert_restarts, assert_resumes
from repro_audit._native import Error
from repro_audit._ray_cluster import ray_runtime_env
from repro_audit._recorder import Recorder
from repro_audit._report import Cause, Difference, Remark, Report, diff

__version__ = _native.version
__all__ = [
    "Cause",
    "Difference",
    "Error",
    "Recorder",
    "Remark",
    "Report",
    "assert_equivalent",
    "assert_reproducible",
    "assert_restarts",
    "assert_resumes",
    "diff",
    "ray_runtime_env",
]
