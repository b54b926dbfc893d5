#!/usr/bin/env bash
# Installs this source as a user would, in an empty folder, and ends each way in a real record and diff.
#
# `./dev release [WAY...] [-- PYTEST_ARGUMENT...]` builds the project and calls this. By default it tries all ways but the last.
#
#   find-package archive fetch-content   with the environment and the build of ./dev
#   wheel pip debian                     with the system's compiler and libraries, and PyPI's newest torch; no build is needed
#   wheel-tests                          runs the Python tests on the wheel, under that torch
#   other-libtorch                       with the build of ./dev, and the LibTorch in the folder LIBTORCH
#
# TORCH names another of PyPI's, such as torch==2.5.1, PYTHON the interpreter, and WHEELS a folder of wheels
# that are built already. WORK names a folder to keep the installations in. Where LOGS names one too, each way leaves a log
# there, and every installation that is still there must read them all.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=${WORK:-$(mktemp -d)}
[[ -n ${WORK:-} ]] || trap 'rm -rf "$work"' EXIT
users_cache=${XDG_CACHE_HOME:-$HOME/.cache}
export XDG_CACHE_HOME=$work/cache
unset PYTHONPATH

quietly() { "$@" >"$work/output" 2>&1 || { tail -n 40 "$work/output" >&2; return 1; }; }

# record_and_diff FOLDER_OF_REPRO COMMAND...
record_and_diff() {
  local bin=$1 log reader
  shift
  rm -f a.h5 b.h5
  for log in a.h5 b.h5; do quietly "$bin/repro" record -o "$log" -- "$@"; done
  "$bin/repro-diff" a.h5 b.h5 | head -n 1
  [[ -n ${LOGS:-} ]] || return 0
  cp a.h5 "$LOGS/$way-${TORCH:-torch}.h5"
  realpath "$bin/repro-diff" >"$LOGS/$way-${TORCH:-torch}.reader"
  for reader in "$LOGS"/*.reader; do
    [[ -x $(<"$reader") ]] || continue
    # A pattern makes it read every entry.
    for log in "$LOGS"/*.h5; do quietly "$(<"$reader")" "$log" "$log" --ignore nothing; done
    echo "$(basename "$reader" .reader) reads all logs"
  done
}

# Prints the URL of a repository that holds the source as it is now, committed or not.
published() {
  git init --quiet --bare --initial-branch main published.git
  local git=(git --git-dir published.git --work-tree "$root" -c user.name=test -c user.email=test@example.invalid)
  "${git[@]}" add --all
  "${git[@]}" commit --quiet --no-gpg-sign --message source
  echo "file://$PWD/published.git"
}

# consume HOW_TO_GET_REPRO CMAKE_ARGUMENT...: a project with a Recorder, gated by repro_add_check.
consume() {
  mkdir consumer
  cat >consumer/compare.cpp <<'TEXT'
#include <repro/compare.hpp>
int main(int, char** logs) { return repro::exit_code(repro::diff(logs[1], logs[2]).verdict); }
TEXT
  cat >consumer/CMakeLists.txt <<TEXT
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)
find_package(Torch REQUIRED)
$1
add_executable(train "$root/examples/with_recorder.cpp")
target_link_libraries(train PRIVATE repro::recorder \${TORCH_LIBRARIES})
add_executable(plain EXCLUDE_FROM_ALL "$root/examples/train.cpp")
target_compile_features(plain PRIVATE cxx_std_20)
target_link_libraries(plain PRIVATE \${TORCH_LIBRARIES})
add_executable(compare compare.cpp)
target_link_libraries(compare PRIVATE repro::compare)
enable_testing()
repro_add_check(NAME repeats COMMAND train {run_dir}/own.h5)
TEXT
  shift
  # With relative paths, a later run finds these objects in the cache, whatever its folder.
  if [[ -n ${CCACHE_DIR:-} ]]; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1; fi
  quietly cmake -S consumer -B built "$@"
  quietly cmake --build built --parallel 2
  quietly ctest --test-dir built --no-tests=error --output-on-failure
  quietly built/train alone.h5
  quietly built/compare alone.h5 alone.h5
}

with_torch() {
  [[ -d $work/venv ]] || {
    "${PYTHON:-python3}" -m venv "$work/venv"
    quietly "$work/venv/bin/pip" install "${TORCH:-torch}" numpy
  }
  export PATH=$work/venv/bin:$PATH
}

torch_prefix() { python -c 'import torch; print(torch.utils.cmake_prefix_path)'; }

# consume_beside_pypis_torch PREFIX_OF_REPRO
consume_beside_pypis_torch() {
  # Without that flag, no program links to PyPI's torch where the system has an older NCCL.
  consume 'find_package(repro REQUIRED)' "-DCMAKE_PREFIX_PATH=$1;$(torch_prefix)" \
    -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined
}

names_an_operator() {
  repro explain --verbose --budget 5 "$@" >report 2>progress || true
  grep 'origin  *aten::' report || { cat progress report >&2; return 1; }
}

use_from_python() {
  record_and_diff "$work/venv/bin" python "$root/examples/python/train.py"
  python -c 'import repro_audit; assert repro_audit.diff("a.h5", "b.h5").identical'
  local train="python $root/examples/python/train.py"
  names_an_operator "$train" "$train --no-onednn"
}

with_dev_environment() {
  export CONDA_PREFIX=$root/.dev/build PATH=$root/build/dev/bin:$root/.dev/build/bin:$PATH
  # The cache of ./dev, though XDG_CACHE_HOME is another.
  CCACHE_DIR=$(XDG_CACHE_HOME=$users_cache ccache --get-config cache_dir)
  export CCACHE_DIR
}

with_wheel() {
  local wheels=${WHEELS:-$work/wheels}
  [[ -d $wheels ]] || XDG_CACHE_HOME=$users_cache quietly "$root/scripts/build_wheel.sh" "$wheels"
  with_torch
  quietly pip install --force-reinstall --no-index --find-links "$wheels" repro-audit
}

# tests/warm, for this Python.
build_warm_start() {
  local warm=$PWD/helpers/tests/warm
  # It would list leaks at each exit. The CPU does not need it.
  quietly pip uninstall --yes triton
  mkdir -p "$warm/bin" helpers/lib/repro
  ln -s "$(repro setup --cmake-prefix)/lib/repro/librepro_preload.so" helpers/lib/repro
  ln -s "$work"/venv/{lib,lib64,pyvenv.cfg} "$warm"
  cp "$root/build/dev/tests/warm/bin/torchrun" "$warm/bin"
  quietly c++ -std=c++20 -O1 -shared -fPIC "$root/tests/warm/interpreter.cpp" -o "$warm/libwarm_interpreter.so" \
    "-I$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')" "-DREPRO_INTERPRETER=\"$warm/libwarm_interpreter.so\""
  quietly c++ -std=c++20 -O1 "$root/tests/warm/python.cpp" -o "$warm/bin/python" \
    "-DREPRO_IMAGES=\"$warm/images\"" "-DREPRO_REAL_PYTHON=\"$work/venv/bin/python\""
}

# Of the build they get only their own helpers, so `repro` is the wheel's.
run_python_tests() {
  quietly pip install --requirement "$root/env/test-packages.txt" cmake h5py ninja pytest-xdist
  # Some of those ask for a newer one.
  quietly pip install "${TORCH:-torch}"
  mkdir -p helpers/tests
  cp "$root"/build/dev/tests/{*.so,fixture_confined,fixture_raw_writer} helpers/tests
  if python -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then build_warm_start; fi
  python -c 'import torch, repro_audit; print("torch", torch.__version__, "with", repro_audit.__file__)'
  unset PYTHONDONTWRITEBYTECODE
  KMP_BLOCKTIME=1 REPRO_BUILD=$PWD/helpers pytest --quiet --numprocesses auto --dist loadfile "$root/tests/python" \
    --ignore "$root/tests/python/test_warm_start.py" "${pytest_arguments[@]}"
}

follow_getting_started() {
  quietly pip install pytest
  mkdir empty
  quietly env -C empty pytest --noconftest "$root/tests/python/test_guides.py" -k getting-started
  tail -n 1 "$work/output"
}

# A program that is linked to $LIBTORCH must run unharmed under a `repro` that was built for another.
use_other_libtorch() {
  local abi=1
  if grep -qa torchCheckFailEPKcS2_jRKSs "${LIBTORCH:?must name the folder of a LibTorch}/lib/libc10.so"; then abi=0; fi
  quietly c++ -std=c++20 -w "-D_GLIBCXX_USE_CXX11_ABI=$abi" -isystem "$LIBTORCH/include" \
    -isystem "$LIBTORCH/include/torch/csrc/api/include" "$root/examples/train.cpp" -o train \
    -L "$LIBTORCH/lib" "-Wl,-rpath,$LIBTORCH/lib" -Wl,--allow-shlib-undefined -ltorch_cpu -lc10
  ./train >plain
  CXX=false repro record -o untouched.h5 -- ./train >wrapped 2>warning
  cmp plain wrapped
  grep 'for which no recorder has been built' warning
  [[ $abi == 1 ]] || return 0
  repro record -o attached.h5 -- ./train | cmp plain -
  record_and_diff "$(dirname "$(command -v repro)")" ./train
  names_an_operator 'OMP_NUM_THREADS=1 ./train' 'OMP_NUM_THREADS=2 ./train'
}

try() {
  case $way in
    find-package)
      with_dev_environment
      quietly cmake --install "$root/build/dev" --prefix first
      mv first moved
      consume 'find_package(repro REQUIRED)' "-DCMAKE_PREFIX_PATH=$(moved/bin/repro setup --cmake-prefix);$CONDA_PREFIX"
      record_and_diff moved/bin built/train own.h5
      ;;
    archive)
      with_dev_environment
      quietly cpack --config "$root/build/dev/CPackConfig.cmake" -B .
      mkdir 'other place'
      tar -xf repro-audit-*.tar.gz --strip-components 1 -C 'other place'
      record_and_diff 'other place/bin' "$root/build/dev/examples/train"
      ;;
    fetch-content)
      with_dev_environment
      consume "include(FetchContent)
FetchContent_Declare(repro GIT_REPOSITORY \"$(published)\" GIT_TAG main)
FetchContent_MakeAvailable(repro)" "-DCMAKE_PREFIX_PATH=$CONDA_PREFIX" -DREPRO_WITH_PYTHON=OFF -DREPRO_WITH_CUDA=OFF
      record_and_diff built/_deps/repro-build/bin built/train own.h5
      ;;
    other-libtorch)
      with_dev_environment
      use_other_libtorch
      ;;
    pip)
      with_torch
      quietly pip install --force-reinstall "git+$(published)"
      use_from_python
      ;;
    wheel)
      with_wheel
      quietly ls "$work"/venv/lib/*/site-packages/repro_audit/lib/repro/librepro_cuda.so
      follow_getting_started
      use_from_python
      quietly pip install cmake
      consume_beside_pypis_torch "$(repro setup --cmake-prefix)"
      record_and_diff "$work/venv/bin" built/train own.h5
      ;;
    wheel-tests)
      with_wheel
      run_python_tests
      ;;
    debian)
      with_torch
      quietly cmake -S "$root" -B own "-DCMAKE_PREFIX_PATH=$(torch_prefix)" -DREPRO_WITH_TORCH=ON -DREPRO_WITH_PYTHON=OFF
      quietly cmake --build own --parallel 2
      quietly cmake --install own --prefix installed
      consume_beside_pypis_torch "$PWD/installed"
      record_and_diff installed/bin built/train own.h5
      quietly cmake --build built --target plain
      quietly installed/bin/repro record --ops 1 -o traced.h5 -- built/plain
      installed/bin/repro-diff traced.h5 traced.h5 --format json | grep '"operators_compared": [1-9]'
      ;;
    *)
      echo "$way is no way to install. See the top of $0." >&2
      exit 2
      ;;
  esac
}

ways=()
while [[ $# -gt 0 && $1 != -- ]]; do
  ways+=("$1")
  shift
done
[[ ${#ways[@]} -gt 0 ]] || ways=(find-package archive fetch-content wheel pip debian wheel-tests)
pytest_arguments=("${@:2}")

for way in "${ways[@]}"; do
  echo "== $way"
  rm -rf "${work:?}/$way"
  mkdir -p "$work/$way"
  cd "$work/$way"
  (try)
done
