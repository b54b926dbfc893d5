#!/usr/bin/env bash
# Builds wheels that carry all they need, for glibc 2.28 and later: build_wheel.sh OUTPUT_FOLDER [PYTHON_VERSION...]
# The wheel for 3.12 uses the stable ABI, and serves every later Python. The toolchain is installed into .dev/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=$root/.dev
# shellcheck source=scripts/environments.sh
source "$root/scripts/environments.sh"

output=${1:?name the folder for the wheels}
shift
[[ $# -gt 0 ]] || set -- 3.10 3.11 3.12
work=$root/build/wheel
rm -rf "$work"
mkdir -p "$work/runtime"

install_environment wheel
install_alone wheel-libstdcxx libstdcxx-ng=7.5
tools=$home/wheel
export PATH=$tools/bin:$PATH CCACHE_BASEDIR=$root
export CC=$tools/bin/x86_64-conda-linux-gnu-gcc CXX=$tools/bin/x86_64-conda-linux-gnu-g++
export CUDAHOSTCXX=$CXX
unset CFLAGS CXXFLAGS CONDA_PREFIX PYTHONPATH

# The process must have one exception runtime, so libstdc++ stays shared. What the oldest that such systems have lacks
# is linked in.
echo "INPUT($home/wheel-libstdcxx/lib/libstdc++.so.6 $("$CXX" -print-file-name=libstdc++.a))" >"$work/runtime/libstdc++.so"
export LDFLAGS="-L$work/runtime -Wl,--as-needed -Wl,-rpath-link,$tools/lib"
export CMAKE_ARGS="-DCMAKE_PREFIX_PATH=$tools -DCMAKE_SKIP_RPATH=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  -DHDF5_USE_STATIC_LIBRARIES=ON -DREPRO_FMT=fmt::fmt-header-only -DREPRO_WITH_CUDA=ON -DREPRO_NVCC=$tools/bin/nvcc"
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

for version in "$@"; do
  install_alone "wheel-python$version" "python=$version, pip"
  python=$home/wheel-python$version/bin/python
  say "building for Python $version"
  rm -rf "$work/built" "$work/plain" "$work/unpacked"
  "$python" -m pip install --quiet --root-user-action=ignore 'auditwheel>=6,<7' 'nanobind>=2.4,<3' wheel
  "$python" -m pip wheel --quiet --no-deps --wheel-dir "$work/plain" --config-settings "build-dir=$work/built" "$root"
  "$python" -m wheel unpack --dest "$work/unpacked" "$work"/plain/*.whl >/dev/null
  "$python" "$root/scripts/add_licenses.py" "$tools" "$work"/unpacked/*/*.dist-info
  "$python" -m wheel pack --dest-dir "$work/plain" "$work"/unpacked/* >/dev/null
  LD_LIBRARY_PATH=$tools/lib "$python" -m auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir "$output" "$work"/plain/*.whl
done
