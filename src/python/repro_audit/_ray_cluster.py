"""Carrying `repro record` over to a Ray cluster that was started without it."""

import os
from typing import Any


def ray_runtime_env(runtime_env: dict[str, Any] | None = None) -> dict[str, Any]:
    """Returns `runtime_env` with the variables that make Ray's workers record. Outside `repro record` it adds none.

    Give the result to `ray.init`, or leave the script as it is and set
    `RAY_RUNTIME_ENV_HOOK=repro_audit.ray_runtime_env`.
    """
    result = dict(runtime_env or {})
    if "REPRO_RECORD_FOLDER" not in os.environ:
        return result
    variables = dict(result.get("env_vars", {}))
    variables |= {name: value for name, value in os.environ.items() if name.startswith("REPRO_RECORD_")}
    boot = os.path.join(os.path.dirname(__file__), "_boot")
    # Ray expands the variable on the worker.
    variables["PYTHONPATH"] = boot + os.pathsep + variables.get("PYTHONPATH", "${PYTHONPATH}")
    return result | {"env_vars": variables}
