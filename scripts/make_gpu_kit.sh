#!/usr/bin/env bash
# make_gpu_kit.sh BUILD_FOLDER KIT_FOLDER: gathers all that the GPU tests need beside Python and torch.
# `./dev gpu-kit` calls it. What the kit has compiled for a torch, in its folder `built`, is kept while it is current.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$1 kit=$2
most_mib=50

if [[ ! -f $build/lib/repro/librepro_cuda.so ]]; then
  echo "the CUDA kernel was not built. Put nvcc on PATH, remove $build, and run this again." >&2
  exit 1
fi
mkdir -p "$kit"
find "$kit" -mindepth 1 -maxdepth 1 ! -name built -exec rm -r {} +
(cd "$build" && cp --parents -r bin lib/repro tests/{core,librepro_cuda_on_cpu.so} "$kit")
(cd "$root" && cp --parents -r bench/{gpu_digest,run,steps,tables,turns}.py examples/python/train.py fixtures/{on_device.cpp,python/{equivalents,loops}.py} \
  include/repro tests/python/{conftest,support,test_gpu,tiny}.py "$kit")
cp "$root/scripts/run_gpu_kit.py" "$kit/run"
# These are for the pinned torch.
rm -r "$kit"/lib/repro/torch-*
find "$kit" -name __pycache__ -prune -exec rm -r {} +

mapfile -t programs < <(find "$kit"/{bin,lib,tests} -type f \( -name '*.so' -o -perm -u+x \))
strip --strip-unneeded "${programs[@]}"
mkdir "$kit/libraries"
ldd "${programs[@]}" | awk -v home="$CONDA_PREFIX/" 'index($3, home) == 1 { print $3 }' | sort -u |
  xargs cp --dereference --target-directory "$kit/libraries"
strip --strip-debug "$kit"/libraries/lib{stdc++,gcc_s,gomp}.so* 2>/dev/null || true

python -m pip install --quiet --root-user-action=ignore --no-compile --only-binary :all: --target "$kit/packages" \
  "$(grep '^pytest==' "$root/env/test-packages.txt")" </dev/null

stamp=$(cd "$kit" && find lib/repro/source include fixtures/on_device.cpp -type f | sort | xargs cat | cksum)
[[ $(cat "$kit/built/sources" 2>/dev/null) == "$stamp" ]] || rm -rf "$kit/built"
mkdir -p "$kit/built"
echo "$stamp" >"$kit/built/sources"

size=$(du --summarize --apparent-size --block-size=1M "$kit" | cut -f1)
echo "$kit has $size MiB. Copy it to a machine with a GPU, and start its script \`run\`." >&2
((size < most_mib))
