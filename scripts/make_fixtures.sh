#!/usr/bin/env bash
# Records the logs that fixtures/logs keeps of a format: ./dev run scripts/make_fixtures.sh FORMAT
# Run it once for a new format. Those of a released format must never be made again.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
ln -s "$root/build/dev/fixtures/fixture_train" train
cp "$root/fixtures/python/private.py" "$root/fixtures/python/two_models.py" .
# A log names its host.
unshare --map-root-user --uts sh -c 'hostname example
  repro record -o packed.h5 -- ./train plain
  repro record -o private.h5 -- python private.py PRIVATE1
  repro record -o models-cpp.h5 -- ./train two-models
  repro record -o models-python.h5 -- python two_models.py
  repro record -o killed -- ./train plain kill' >/dev/null 2>&1 || true
for log in *.h5; do cp "$log" "$root/fixtures/logs/format-$1-$log"; done
cp killed/*.h5 "$root/fixtures/logs/format-$1-killed.h5"
