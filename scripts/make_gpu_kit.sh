#!/usr/bin/env bash
# make_gpu_kit.sh BUILD_FOLDER KIT_FOLDER: gathers all that the GPU tests need beside Python and torch.
# `./dev gpu-kit` calls it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$1 kit=$2
most_mib=55

if [[ ! -f $build/lib/repro/librepro_cuda.so ]]; then
  echo "the CUDA kernel was not built. Put nvcc on PATH, remove $build, and run this again." >&2
  exit 1
fi
rm -rf "$kit"
mkdir -p "$kit/src"
(cd "$build" && cp --parents -r bin lib/repro tests/{core,fixture_confined,fixture_raw_writer,*.so} "$kit")
(cd "$root" && cp --parents -r ./*.md LICENSE* pyproject.toml bench/*.py cmake docs examples fixtures include/repro tests/python "$kit")
ln -s ../lib/repro/python "$kit/src/python"
cp "$root/scripts/run_gpu_kit.py" "$kit/run"
# These are for the pinned torch.
rm -r "$kit"/lib/repro/torch-*
find "$kit" -name __pycache__ -prune -exec rm -r {} +

mapfile -t programs < <(find "$kit"/{bin,lib,tests} -type f \( -name '*.so' -o -perm -u+x \) ! -name fixture_raw_writer)
strip --strip-unneeded "${programs[@]}" "$kit/tests/fixture_raw_writer"
mkdir "$kit/libraries"
ldd "${programs[@]}" | awk -v home="$CONDA_PREFIX/" 'index($3, home) == 1 { print $3 }' | sort -u |
  xargs cp --dereference --target-directory "$kit/libraries"
strip --strip-debug "$kit"/libraries/lib{stdc++,gcc_s,gomp}.so* 2>/dev/null || true

python -m pip install --quiet --root-user-action=ignore --no-compile --only-binary :all: --target "$kit/packages" \
  "$(grep '^pytest==' "$root/env/test-packages.txt")" 'pytest-xdist==3.*' </dev/null
cp "$root/scripts/gpu_kit_results.py" "$kit/packages"

# A kit builds once for as long as the sources of what it builds stay the same.
(cd "$kit" && find lib/repro/source include fixtures/{on_device.cpp,imitated_device.hpp} -type f | sort | xargs cat) |
  cksum | cut -d' ' -f1 >"$kit/stamp"
# Its results hold only for as long as all of it stays the same.
(cd "$kit" && find . -type f ! -path './packages/*/*' ! -name 'stamp*' | sort | xargs cat) | cksum | cut -d' ' -f1 >"$kit/stamp-of-all"

size=$(du --summarize --apparent-size --block-size=1M "$kit" | cut -f1)
echo "$kit has $size MiB. Copy it to a machine with a GPU, and start its script \`run\`." >&2
((size < most_mib))
