#!/usr/bin/env bash
# fuzz.sh FOLDER_OF_THE_FUZZERS SECONDS, with `repro` and torch on PATH. `./dev fuzz` sets that up.
# The corpora, and any input that fails, stay in that folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$1"

# The rows fuzzer edits real logs.
if [[ ! -d logs ]]; then
  mkdir -p logs.new
  train() { repro record --force -o "logs.new/$1.h5" "${@:3}" -- python "$root/fixtures/python/faults.py" "$2"; }
  train plain none
  train resumed resume
  train detailed frozen --detail full --every 3
  train traced validate --ops 4:5
  mv logs.new logs
fi
mkdir -p corpus/rows corpus/text
./fuzz_text corpus/text -max_total_time="$2" -max_len=512 -timeout=10
./fuzz_rows corpus/rows -max_total_time="$2" -max_len=128 -len_control=0 -timeout=30
