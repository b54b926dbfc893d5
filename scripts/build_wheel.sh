#!/usr/bin/env bash
# Builds a wheel that carries its own HDF5 and fmt: build_wheel.sh OUTPUT_FOLDER, with the python that it is for on PATH.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python -m venv "$work/tools"
export PATH=$work/tools/bin:$PATH
pip install --quiet auditwheel patchelf
pip wheel --no-deps --wheel-dir "$work" "$root"
auditwheel repair --wheel-dir "$1" "$work"/*.whl
