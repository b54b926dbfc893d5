#!/usr/bin/env bash
# Records and compares real training runs: demo.sh PATH_OF_TRAIN, with repro and repro-diff on PATH.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
ln -s "$(realpath "$1")" "$folder/train"
cd "$folder"
export OMP_NUM_THREADS=2
unset MKL_NUM_THREADS

record() {
  echo "\$ repro record -o $1 -- ${*:2}"
  repro record -o "$1" -- "${@:2}" | tail -n 1
}

# compare A B STATUS...: fails unless repro-diff exits with one of these.
compare() {
  local status=0
  printf '$ repro-diff %s %s\n\n' "$1" "$2"
  repro-diff "$1" "$2" || status=$?
  [[ " ${*:3} " == *" $status "* ]] || { echo "demo: repro-diff exited with $status" >&2; exit 1; }
}

printf '\n== 1. The same program, twice\n\n'
record first.h5 ./train
record second.h5 ./train
compare first.h5 second.h5 0

printf '\n== 2. In the process itself, against a spawned worker that is given one thread\n\n'
record worker.h5 ./train spawn
# Whether the thread count moves a bit depends on the processor.
compare first.h5 worker.h5 0 1

printf '\n== 3. Uninterrupted, against resumed from a checkpoint without the generator\n\n'
record rerun.h5 ./train
record resumed.h5 ./train resume
compare rerun.h5 resumed.h5 1

printf '\n== 4. Mended: the generator is restored too\n\n'
record mended.h5 ./train resume-whole
compare rerun.h5 mended.h5 0
