#!/usr/bin/env bash
# Answers the three questions for real programs: demo.sh BUILT_EXAMPLES, with repro, repro-diff and python on PATH.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
ln -s "$(realpath "$1/train")" "$(realpath "$1/port")" "$(realpath "$(dirname "$0")/port/model.py")" "$folder"
cd "$folder"
export OMP_NUM_THREADS=2
unset MKL_NUM_THREADS

# show STATUSES LINE: prints the line and runs it, and fails unless it exits with one of these statuses.
show() {
  local status=0
  printf '$ %s\n' "$2"
  sh -c "$2" 2>progress || status=$?
  [[ " $1 " == *" $status "* ]] || { cat progress >&2; echo "demo: that exited with $status" >&2; exit 1; }
  echo
}

printf '\n== 1. Are these two runs the same? A LibTorch program, twice, and then in a worker with one thread\n\n'
show 0 'repro record -o first.h5 -- ./train | tail -n 1'
show 0 'repro record -o second.h5 -- ./train | tail -n 1'
show 0 'repro-diff first.h5 second.h5'
show 0 'repro record -o worker.h5 -- ./train spawn | tail -n 1'
# Whether the thread count moves a bit depends on the processor.
show '0 1' 'repro-diff first.h5 worker.h5'

printf '\n== 2. Why does my resume differ? A checkpoint without the generator, and then with it\n\n'
show 1 "repro explain --resume ./train './train resume'"
show 0 "repro check --resume './train resume-whole' -- ./train"

printf '\n== 3. Is this the same computation? A C++ port of a Python model, with a wrong default and then without\n\n'
show 0 'python model.py export'
show 1 "repro check --equivalent './port infer default-epsilon' -- python model.py infer"
show 0 "repro check --equivalent './port infer' -- python model.py infer"
