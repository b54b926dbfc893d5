#!/usr/bin/env bash
# Records the logs that fixtures/logs keeps of a format: ./dev run scripts/make_fixtures.sh FORMAT
# Run it once for a new format. Those of a released format must never be made again.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
ln -s "$root/build/dev/fixtures/fixture_train" train
cp "$root/fixtures/python/private.py" .
# A log names its host.
unshare --map-root-user --uts sh -c 'hostname example
  repro record -o packed.h5 -- ./train plain
  repro record -o private.h5 -- python private.py PRIVATE1
  repro record -o killed -- ./train plain kill' >/dev/null 2>&1 || true
cp packed.h5 "$root/fixtures/logs/format-$1-packed.h5"
cp private.h5 "$root/fixtures/logs/format-$1-private.h5"
cp killed/*.h5 "$root/fixtures/logs/format-$1-killed.h5"
