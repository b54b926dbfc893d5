#!/usr/bin/env bash
# lint.sh BUILD_FOLDER JOBS [--fix], with the linters on PATH. `./dev lint` sets that up.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1 jobs=$2

files() { find include src tools tests fixtures examples scripts bench -type f -name "$1"; }
mapfile -t cpp < <(files '*.[ch]pp'; files '*.cu')
mapfile -t shell < <(files '*.sh')

if [[ ${3:-} == --fix ]]; then
  clang-format -i "${cpp[@]}"
  ruff check --fix --quiet --exit-zero .
  ruff format --quiet .
fi
clang-format --dry-run --Werror "${cpp[@]}"
ruff format --check --quiet .
ruff check --quiet .
mypy --no-error-summary
imports=$(PYTHONPATH=src/python lint-imports --no-cache) || { echo "$imports" >&2; exit 1; }
shellcheck --external-sources dev .ci/run "${shell[@]}"

# The build's own compiler knows where the standard library and the environment's headers are.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$build/CMakeCache.txt")
run-clang-tidy -p "$build" -j "$jobs" -quiet -hide-progress \
  -extra-arg="--sysroot=$("$compiler" -print-sysroot)" \
  -extra-arg="--gcc-install-dir=$(dirname "$("$compiler" -print-libgcc-file-name)")" \
  -extra-arg="-isystem$(dirname "$compiler")/../include" \
  -extra-arg=-Wno-unknown-warning-option '^(?!.*/site-packages/nanobind/)' 2>&1 | sed '/warnings\? generated/d; /^$/d'
echo "lint: clean" >&2
